//! Tokenisers and chat templates.
