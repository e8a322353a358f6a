//! The Loader from Rust. Most tests here draw Loaders at random, and compare what they give with a
//! plain list of the rows.
//!
//! Each case has a seed, which a failure prints. `LOADER_SEEDS=100..5000` runs others.

mod case;
mod damage;
mod epochs;
mod failures;
mod job;
mod passes;
mod resuming;
mod rows;
mod sweeps;
