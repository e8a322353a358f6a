//! Tokenising and chat templates.
