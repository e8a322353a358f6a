//! WebDataset's samples: runs of neighbouring members whose names are alike up to the first dot of
//! their last component. That is the *key*, and the rest, in lower case, a member's *extension*.

use std::borrow::Cow;

use stridewise_core::error::{ErrorKind, Result};

use super::members::Member;
use crate::format::tables::blocks::ByteStream;
use crate::format::tables::spelled;

/// A member that belongs to a sample.
pub(super) struct Item {
    pub member: Member,
    /// Where the key ends in the member's name.
    dot: usize,
}

impl Item {
    /// `None` for a name without an extension, for WebDataset's `__meta__` files, and for hidden
    /// ones, such as the `._name.jpg` that macOS adds before each file.
    fn of(member: Member) -> Result<Self, Member> {
        let name = &member.name[..];
        let last = memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1);
        let first = &name[..memchr::memchr(b'/', name).unwrap_or(name.len())];
        let is_meta = first.strip_prefix(b"__").is_some_and(|rest| rest.ends_with(b"__"));
        match memchr::memchr(b'.', &name[last..]) {
            Some(dot) if dot > 0 && !is_meta => Ok(Self { member, dot: last + dot }),
            _ => Err(member),
        }
    }

    pub fn key(&self) -> &[u8] {
        &self.member.name[..self.dot]
    }

    pub fn extension(&self) -> Cow<'_, str> {
        let extension = &self.member.name[self.dot + 1..];
        let is_plain = |byte: &u8| byte.is_ascii() && !byte.is_ascii_uppercase();
        match str::from_utf8(extension) {
            Ok(text) if extension.iter().all(is_plain) => text.into(),
            _ => spelled(extension).to_lowercase().into(),
        }
    }
}

/// Goes through the samples of one archive. It is one member ahead, since only the next key shows
/// that a sample has ended.
#[derive(Default)]
pub(super) struct Samples {
    /// The first member of the next sample, at whose data the stream is.
    ahead: Option<Item>,
    has_begun: bool,
}

impl Samples {
    /// The stored offset at which the next sample begins, or `None` after the last.
    pub fn origin(&mut self, stream: &mut ByteStream) -> Result<Option<usize>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.ahead = next_item(stream)?;
        }
        Ok(self.ahead.as_ref().map(|item| item.member.origin))
    }

    /// Calls `visit` with each member of the sample that [`origin`](Self::origin) has found, which
    /// must read it or skip it.
    pub fn visit(
        &mut self,
        stream: &mut ByteStream,
        mut visit: impl FnMut(&Item, &mut ByteStream) -> Result<()>,
    ) -> Result<()> {
        while let Some(item) = self.ahead.take() {
            visit(&item, stream)?;
            self.ahead = next_item(stream).map_err(|error| match error.kind() {
                ErrorKind::Format => {
                    error.within(format_args!("after member {:?}", spelled(&item.member.name)))
                }
                _ => error,
            })?;
            if self.ahead.as_ref().is_some_and(|next| next.key() != item.key()) {
                break;
            }
        }
        Ok(())
    }
}

fn next_item(stream: &mut ByteStream) -> Result<Option<Item>> {
    while let Some(member) = Member::next(stream)? {
        match Item::of(member) {
            Ok(item) => return Ok(Some(item)),
            Err(other) => other.skip(stream)?,
        }
    }
    Ok(None)
}
