//! The classes that a table's columns of labels number, so that rows which number them differently
//! are not joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::Metadata;
use serde_json::Value;
use stridewise_core::error::{Error, Result, bail};

use super::{Names, Table};

/// Where `datasets` keeps its features in a schema's metadata.
const FEATURES_KEY: &str = "huggingface";

/// What is known of a table's labels, by the names of columns or of structs' children. Most tables
/// have none, and the pieces of one source share theirs.
#[derive(Clone, Default)]
pub struct Labels(Option<Arc<BTreeMap<String, Label>>>);

#[derive(Clone)]
enum Label {
    /// The name of each number.
    Classes(Arc<[String]>),
    /// The column was left out, for this reason.
    Withheld(Error),
}

impl Labels {
    /// `column` numbers these classes.
    pub fn numbering(column: &str, classes: &[String]) -> Self {
        Self::of(BTreeMap::from([(column.into(), Label::Classes(classes.into()))]))
    }

    /// Asking for `column` gives this error.
    pub fn withholding(column: &str, reason: Error) -> Self {
        Self::of(BTreeMap::from([(column.into(), Label::Withheld(reason))]))
    }

    fn of(labels: BTreeMap<String, Label>) -> Self {
        Self((!labels.is_empty()).then(|| Arc::new(labels)))
    }

    /// The `ClassLabel` features that `datasets` has noted.
    pub(super) fn of_metadata(metadata: &Metadata) -> Self {
        let mut labels = BTreeMap::new();
        if let Some(json) = metadata.get(FEATURES_KEY).filter(|json| json.contains("ClassLabel"))
            && let Ok(parsed) = serde_json::from_str::<Value>(json)
        {
            for (name, feature) in parsed["info"]["features"].as_object().into_iter().flatten() {
                find_class_labels(name, feature, &mut labels);
            }
        }
        Self::of(labels)
    }

    fn iter(&self) -> impl Iterator<Item = (&String, &Label)> {
        self.0.iter().flat_map(|labels| labels.iter())
    }

    fn get(&self, name: &str) -> Option<&Label> {
        self.0.as_ref()?.get(name)
    }

    /// These labels, and those of `other` for further columns.
    pub(super) fn or(self, other: &Self) -> Self {
        if self.0.is_none() {
            return other.clone();
        }
        if other.iter().all(|(name, _)| self.get(name).is_some()) {
            return self;
        }
        let both = other.iter().chain(self.iter());
        Self::of(both.map(|(name, label)| (name.clone(), label.clone())).collect())
    }

    /// Forgets a column that gets other values.
    pub(super) fn forget(&mut self, column: &str) {
        if self.iter().any(|(name, _)| is_within(name, column))
            && let Some(labels) = &mut self.0
        {
            Arc::make_mut(labels).retain(|name, _| !is_within(name, column));
        }
    }

    pub(super) fn check_not_withheld(&self, column: &str) -> Result<()> {
        match self.get(column) {
            Some(Label::Withheld(reason)) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    /// Fails if the two give different classes to one of `columns`, or to a child of one.
    pub(super) fn check_same(&self, other: &Self, columns: &Names) -> Result<()> {
        for (name, label) in self.iter() {
            let (Label::Classes(ours), Some(Label::Classes(theirs))) = (label, other.get(name))
            else {
                continue;
            };
            let is_used = || columns.list().iter().any(|column| is_within(name, column));
            if Arc::ptr_eq(ours, theirs) || !is_used() || ours == theirs {
                continue;
            }
            let number = ours.iter().zip(theirs.iter()).take_while(|(a, b)| a == b).count();
            let [ours, theirs] = [ours, theirs].map(|classes| match classes.get(number) {
                Some(class) => format!("{class:?}"),
                None => "no class".into(),
            });
            bail!(
                Value,
                "the classes of column {name:?} differ, so that {number} is {ours} in one and \
                 {theirs} in the other: leave the column out, or number both alike (open_files takes \
                 classes=, and datasets has align_labels_with_mapping)"
            );
        }
        Ok(())
    }
}

/// Whether `name` is `column`, or a child of it.
fn is_within(name: &str, column: &str) -> bool {
    name.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// A feature is an object with a `_type`, a list of one feature, or an object of children.
fn find_class_labels(name: &str, feature: &Value, found: &mut BTreeMap<String, Label>) {
    match (feature["_type"].as_str(), feature) {
        (Some("ClassLabel"), _) => {
            let text =
                |class: &Value| class.as_str().map_or_else(|| class.to_string(), String::from);
            if let Some(classes) = feature["names"].as_array() {
                found.insert(name.into(), Label::Classes(classes.iter().map(text).collect()));
            }
        }
        (Some(_), _) => find_class_labels(name, &feature["feature"], found),
        (None, Value::Array(_)) => find_class_labels(name, &feature[0], found),
        (None, Value::Object(children)) => {
            for (child, feature) in children {
                find_class_labels(&format!("{name}.{child}"), feature, found);
            }
        }
        _ => {}
    }
}

impl Table {
    #[doc(hidden)]
    pub fn with_labels(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    /// Whether the classes of some column are known.
    #[doc(hidden)]
    pub fn has_classes(&self) -> bool {
        self.labels.0.is_some()
    }

    /// Fails if `other` numbers the classes of one of this table's columns differently.
    #[doc(hidden)]
    pub fn check_same_classes(&self, other: &Self) -> Result<()> {
        self.labels.check_same(&other.labels, &self.names)
    }
}
