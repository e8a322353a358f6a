//! What a table's footers said, for when its files are out of reach.
