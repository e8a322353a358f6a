//! DLPack, in and out.
