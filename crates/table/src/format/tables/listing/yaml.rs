//! The YAML of a dataset card, which is a stranger's, as a tree of bounded size.
//!
//! yaml-rust2's own loader copies a node for each alias and recurses as deep as the text nests, so
//! a few hundred bytes could exhaust memory or the stack. Here an alias shares its node.

use std::collections::HashMap;
use std::rc::Rc;

use stridewise_core::error::{Result, bail, error};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 128;
/// The most that a document may weigh with its aliases spelled out, which bounds any walk over it.
const MAX_WEIGHT: usize = 64 << 20;
/// What a node weighs, besides its text.
const NODE_WEIGHT: usize = 16;

/// Scalars stay text, so that a name such as `2020` or `no` is the name that was written.
pub(super) enum Node {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The value of `key`, unless it is null. A mapping's own keys come before those merged by `<<`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let own = |key: &str| {
            let Self::Map(items) = self else { return None };
            items.chunks_exact(2).rfind(|pair| pair[0].text() == Some(key)).map(|pair| &*pair[1])
        };
        let merged = || own("<<")?.items().into_iter().find_map(|other| other.get(key));
        own(key).or_else(merged).filter(|value| !matches!(value, Self::Null))
    }

    /// The items of a list, or else this node alone.
    pub fn items(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().map(|item| &**item).collect(),
            _ => vec![self],
        }
    }
}

/// A node, with the depth and the weight that it has when its aliases are spelled out.
#[derive(Clone)]
struct Measured {
    node: Rc<Node>,
    depth: usize,
    weight: usize,
}

/// The first document of `text`.
pub(super) fn parse(text: &str) -> Result<Rc<Node>> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors = HashMap::new();
    // The anchor and the items so far of each collection that has not ended.
    let mut open: Vec<(usize, Vec<Measured>)> = Vec::new();
    loop {
        let (event, _) = parser
            .next_token()
            .map_err(|cause| error!(Format, "damaged YAML: {cause}").caused_by(cause))?;
        let (anchor, done) = match event {
            Event::StreamEnd => return Ok(Rc::new(Node::Null)),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, Vec::new()));
                check_size(open.len(), 0)?;
                continue;
            }
            Event::SequenceEnd => close(&mut open, Node::List),
            Event::MappingEnd => close(&mut open, Node::Map),
            Event::Scalar(text, style, anchor, _) => (anchor, scalar(text, style)),
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some(known) => (0, Measured::clone(known)),
                None => bail!(Format, "damaged YAML: an alias is inside the node that it names"),
            },
            _ => continue,
        };
        check_size(done.depth, done.weight)?;
        // yaml-rust2 numbers anchors from 1.
        if anchor > 0 {
            anchors.insert(anchor, done.clone());
        }
        match open.last_mut() {
            Some((_, items)) => items.push(done),
            None => return Ok(done.node),
        }
    }
}

fn scalar(text: String, style: TScalarStyle) -> Measured {
    let weight = NODE_WEIGHT + text.len();
    let is_null = style == TScalarStyle::Plain && ["", "~", "null"].contains(&text.as_str());
    let node = if is_null { Node::Null } else { Node::Text(text) };
    Measured { node: Rc::new(node), depth: 0, weight }
}

fn close(
    open: &mut Vec<(usize, Vec<Measured>)>,
    make: fn(Vec<Rc<Node>>) -> Node,
) -> (usize, Measured) {
    let (anchor, items) = open.pop().unwrap_or_default();
    let depth = 1 + items.iter().map(|item| item.depth).max().unwrap_or(0);
    let weight = items.iter().map(|item| item.weight).fold(NODE_WEIGHT, usize::saturating_add);
    let node = Rc::new(make(items.into_iter().map(|item| item.node).collect()));
    (anchor, Measured { node, depth, weight })
}

fn check_size(depth: usize, weight: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(Format, "its YAML is nested more than {MAX_DEPTH} deep");
    }
    if weight > MAX_WEIGHT {
        bail!(Format, "its YAML is over {} MiB with its aliases spelled out", MAX_WEIGHT >> 20);
    }
    Ok(())
}
