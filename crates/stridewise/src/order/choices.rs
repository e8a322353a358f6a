//! The options of a Loader that are one of a few words.

use serde::{Deserialize, Serialize};
use stridewise_core::choices::choices;

choices! {
    /// What happens when an epoch's batches do not divide evenly among the ranks.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    Uneven for "uneven" {
        /// The last rows are cut into more, smaller batches, so that counts are equal and no row
        /// repeats. If they are too few for that, a shuffled epoch repeats, and an unshuffled one fails.
        Spread = "spread",
        /// Batches are given again, until every rank has the same count.
        Repeat = "repeat",
        /// The batches left over are dropped.
        Drop = "drop",
        /// The first ranks get one batch more.
        Allow = "allow",
    }
}

choices! {
    /// How [`pack_to`](super::LoaderOptions::pack_to) fills its sequences.
    PackMethod for "packing" {
        /// Rows stay whole. The longest go first, each into the fullest pack that has room.
        BestFit = "best_fit",
        /// Rows are joined end to end, and cut where a pack is full.
        Wrapped = "wrapped",
    }
}

choices! {
    /// What best fit does with a row that is longer than a pack.
    TooLong for "too_long" {
        /// It is an error.
        Raise = "raise",
        /// It is cut into whole packs, and its rest is packed like any row.
        Split = "split",
    }
}

choices! {
    /// What becomes of a row that cannot be decoded. One that is found while rows are measured is left
    /// out before batches are formed, under either of the last two.
    BadRows for "bad_rows" {
        /// It is an error.
        Raise = "raise",
        /// Its batch has one row fewer.
        Drop = "drop",
        /// A good row of its batch is repeated in its place.
        Replace = "replace",
    }
}
