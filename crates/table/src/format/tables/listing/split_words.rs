//! The words by which a name shows one of the usual splits.

/// The usual splits, each with the other words for it. Training comes first.
const KEYWORDS: [&[&str]; 4] = [
    &["train", "training"],
    &["validation", "valid", "dev", "val"],
    &["test", "testing", "eval", "evaluation"],
    &["holdout", "heldout", "hold_out", "held_out", "hold-out", "held-out"],
];

/// A split's word in a name.
pub struct SplitWord {
    /// Such as `val`.
    pub word: &'static str,
    /// The same for all the words of one split.
    pub meaning: usize,
    /// What comes before and after the word, in lower case. Splits of one dataset agree in it.
    pub around: (String, String),
}

impl SplitWord {
    /// The last such word of `name`, in any case, between separators, digits or the name's ends.
    pub fn find(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let is_bound = |letter: Option<char>| {
            letter.is_none_or(|letter| letter.is_ascii_digit() || "-._ ".contains(letter))
        };
        let mut last = None;
        for (meaning, words) in KEYWORDS.into_iter().enumerate() {
            for &word in words {
                let is_whole = |start: &usize| {
                    is_bound(name[..*start].chars().next_back())
                        && is_bound(name[start + word.len()..].chars().next())
                };
                let start = name.rmatch_indices(word).map(|(start, _)| start).find(is_whole);
                last = last.max(start.map(|start| (start, meaning, word)));
            }
        }
        let (start, meaning, word) = last?;
        let around = (name[..start].to_owned(), name[start + word.len()..].to_owned());
        Some(Self { word, meaning, around })
    }

    /// Whether the word is the whole name.
    pub fn is_bare(&self) -> bool {
        self.around.0.is_empty() && self.around.1.is_empty()
    }

    /// Whether it names the training split.
    pub fn is_training(&self) -> bool {
        self.meaning == 0
    }

    /// Whether the two names differ only in their splits, as `train2017` and `val2017` do.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.word != other.word && self.around == other.around
    }
}
