//! Operators, and the other steps that compute on whole columns.
