//! Decoding and resampling audio, and its features.
