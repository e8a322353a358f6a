//! A lazy table whose secrets were left out of its stored form.
