//! How many cores are this process's to use.

use super::placement::allowed_cores;
use crate::process::count_from_env;

/// The cores that the process may use, but no more than its share of those that the job has on this
/// machine. torchrun and its kin say in `LOCAL_WORLD_SIZE` how many ranks share those.
pub(super) fn own_cores() -> usize {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let ranks = count_from_env("LOCAL_WORLD_SIZE").unwrap_or(1);
    let launcher = std::os::unix::process::parent_id();
    share_of(usable, allowed_cores(0).zip(allowed_cores(launcher)), ranks)
}

/// `affinities` count the cores that this process and its launcher are allowed on. A rank that is
/// pinned to fewer has been given its part already, so it is the launcher's that are divided. Where
/// a quota leaves fewer `usable` still, all the ranks share that quota.
fn share_of(usable: usize, affinities: Option<(usize, usize)>, ranks: usize) -> usize {
    let all = match affinities {
        Some((own, launchers)) if own <= usable => launchers.max(usable),
        _ => usable,
    };
    (all / ranks.max(1)).clamp(1, usable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_ranks_divide_the_cores_once() {
        assert_eq!(share_of(64, Some((64, 64)), 8), 8);
        assert_eq!(share_of(8, Some((8, 64)), 8), 8, "each is pinned to its own cores");
        assert_eq!(share_of(32, Some((32, 64)), 8), 8, "four are pinned to each socket");
        assert_eq!(share_of(4, Some((4, 64)), 8), 4, "each is pinned to less than its share");
        assert_eq!(share_of(16, Some((64, 64)), 8), 2, "they share a quota");
        assert_eq!(share_of(4, None, 8), 1);
    }
}
