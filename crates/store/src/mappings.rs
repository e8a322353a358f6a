//! The list of this process's mappings, which says what file an address belongs to.
//!
//! Touching a mapped page beyond the end of its file raises SIGBUS. If that file is being watched,
//! the handler here puts zeros in the page's place and marks the file as changed, so that its
//! watcher drops what was read and reports an error. Any other SIGBUS does what it did before.
//!
//! A signal handler may take no lock, and neither may a forked child, so the list is made of atomics.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::file::StoredFile;
use crate::read_ahead::page_bytes;

const SLOTS_PER_BLOCK: usize = 256;

/// A slot goes round these states, and counts each step, so a reader can tell that it was reused.
const FREE: usize = 0;
const LISTED: usize = 2;
const STATES: usize = 3;

static FIRST: Block = Block::new();

/// Blocks are added as they are needed, and never freed.
struct Block {
    slots: [Slot; SLOTS_PER_BLOCK],
    next: AtomicPtr<Block>,
}

struct Slot {
    steps: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    file: AtomicPtr<StoredFile>,
}

impl Block {
    const fn new() -> Self {
        Self { slots: [const { Slot::new() }; _], next: AtomicPtr::new(ptr::null_mut()) }
    }

    fn next(&self) -> Option<&'static Self> {
        // SAFETY: the pointer is null, or comes from a box that is never freed.
        unsafe { self.next.load(SeqCst).as_ref() }
    }

    fn next_or_new(&self) -> &'static Self {
        loop {
            if let Some(next) = self.next() {
                return next;
            }
            let new = Box::into_raw(Box::new(Self::new()));
            if self.next.compare_exchange(ptr::null_mut(), new, SeqCst, SeqCst).is_err() {
                // SAFETY: another thread added a block first, so nobody has seen this one.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl Slot {
    const fn new() -> Self {
        Self {
            steps: AtomicUsize::new(FREE),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            file: AtomicPtr::new(ptr::null_mut()),
        }
    }

    fn claim(&self) -> bool {
        let next = |steps| (steps % STATES == FREE).then_some(steps + 1);
        self.steps.fetch_update(SeqCst, SeqCst, next).is_ok()
    }

    /// The addresses and the file of one mapping, if one is listed here.
    fn read(&self) -> Option<(Range<usize>, *const StoredFile)> {
        let steps = Some(self.steps.load(SeqCst)).filter(|steps| steps % STATES == LISTED)?;
        let addresses = self.start.load(SeqCst)..self.end.load(SeqCst);
        let file = self.file.load(SeqCst).cast_const();
        (self.steps.load(SeqCst) == steps).then_some((addresses, file))
    }
}

/// A mapping's place in the list. It must be dropped before the pages are unmapped.
pub(super) struct Listed {
    slot: &'static Slot,
    /// Boxed, since the slot points to it.
    file: Box<StoredFile>,
}

impl Listed {
    pub fn new(bytes: &[u8], file: &StoredFile) -> Self {
        let mut block = &FIRST;
        let slot = loop {
            match block.slots.iter().find(|slot| slot.claim()) {
                Some(slot) => break slot,
                None => block = block.next_or_new(),
            }
        };
        let listed = Self { slot, file: Box::new(file.clone()) };
        file.usage().add_mapping();
        slot.start.store(bytes.as_ptr().addr(), SeqCst);
        slot.end.store(bytes.as_ptr().addr() + bytes.len(), SeqCst);
        slot.file.store(ptr::from_ref(&*listed.file).cast_mut(), SeqCst);
        slot.steps.fetch_add(1, SeqCst);
        listed
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.slot.steps.fetch_add(1, SeqCst);
        self.file.remove_mapping();
    }
}

fn listed() -> impl Iterator<Item = (Range<usize>, *const StoredFile)> {
    let blocks = std::iter::successors(Some(&FIRST), |block| block.next());
    blocks.flat_map(|block| &block.slots).filter_map(Slot::read)
}

/// The files whose mappings hold any of these bytes.
pub fn files_holding(mut parts: Vec<&[u8]>) -> Vec<StoredFile> {
    parts.retain(|part| !part.is_empty());
    parts.sort_unstable_by_key(|part| part.as_ptr());
    let holds_one = |addresses: &Range<usize>| {
        let first = parts.partition_point(|part| part.as_ptr().addr() < addresses.start);
        parts.get(first).is_some_and(|part| part.as_ptr().addr() < addresses.end)
    };
    let found = listed().filter(|(addresses, _)| holds_one(addresses));
    // SAFETY: borrowed bytes lie in the mapping, so it lives, and with it its `Listed`.
    found.map(|(_, file)| unsafe { &*file }.clone()).collect()
}

/// What SIGBUS did before, and the size of a page, which a handler may not ask for.
static BEFORE: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

/// Installs the handler, once. Doing it again could make two handlers pass a signal to and fro.
pub(super) fn catch_truncation() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if IS_INSTALLED.swap(true, SeqCst) {
        return;
    }
    // SAFETY: zeros are a valid `sigaction`, and the handler has the form that `SA_SIGINFO` says.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &raw mut action);
        _ = BEFORE.set((action, page_bytes()));
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let Some((before, page_bytes)) = BEFORE.get() else { return };
    // SAFETY: the system passes a valid `info`. Its address is only a number to us.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    if code == libc::BUS_ADRERR && fill_with_zeros(address, *page_bytes) {
        return;
    }
    // SAFETY: both calls are allowed in a handler, and `before` came from the system.
    unsafe {
        libc::sigaction(signal, before, ptr::null_mut());
        // A fault happens again once this returns, but a signal that was sent does not.
        if code != libc::BUS_ADRERR {
            libc::raise(signal);
        }
    }
}

/// Replaces the rest of a watched mapping, from the page at `address`, and says whether it did.
fn fill_with_zeros(address: usize, page_bytes: usize) -> bool {
    let Some((mapping, file)) = listed().find(|(mapping, _)| mapping.contains(&address)) else {
        return false;
    };
    // SAFETY: this thread was reading the mapping, so it lives, and with it its `Listed`.
    if !unsafe { &*file }.usage().mark_if_watched() {
        return false;
    }
    let start = address / page_bytes * page_bytes;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let place = ptr::without_provenance_mut(start);
    // SAFETY: these pages are all the mapping's own, and they are unmapped with it.
    unsafe { libc::mmap(place, mapping.end - start, libc::PROT_READ, flags, -1, 0) == place }
}
