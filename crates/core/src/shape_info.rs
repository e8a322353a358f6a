//! libnd4j's packed shape info.
