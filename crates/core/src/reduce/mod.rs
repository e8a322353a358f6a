//! Reductions and mergeable statistics.
