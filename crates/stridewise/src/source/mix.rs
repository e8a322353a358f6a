//! Several tables drawn from as one.
