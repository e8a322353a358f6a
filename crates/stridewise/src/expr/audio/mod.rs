//! The audio steps.
