//! Which of a node's cards a lease gets, where we may choose.

use std::cmp::Reverse;

use crate::api::Card;

/// The addresses of `wanted` of the `free` ones: under one PCIe root, or else on one NUMA node, where that can be. It takes from the
/// smallest group that will do, which leaves the large ones for large leases.
pub fn choose(free: &[&Card], wanted: usize) -> Option<Vec<String>> {
    let on_its_numa_node = |card: &Card| {
        free.iter()
            .filter(|other| other.numa_node == card.numa_node)
            .count()
    };
    let under_its_root = |card: &Card| {
        let is_sibling =
            |other: &&&Card| other.numa_node == card.numa_node && other.pcie_root == card.pcie_root;
        free.iter().filter(is_sibling).count()
    };
    let mut ranked = free.to_vec();
    ranked.sort_by_key(|card| {
        let numa = on_its_numa_node(card);
        let root = under_its_root(card);
        let fit = if root >= wanted {
            Fit::Root { numa, root }
        } else if numa >= wanted {
            Fit::NumaNode(numa)
        } else {
            Fit::Spread(Reverse(numa))
        };
        (
            fit,
            card.numa_node,
            Reverse(root),
            &card.pcie_root,
            &card.address,
        )
    });
    let mut chosen = Vec::from_iter(
        ranked
            .get(..wanted)?
            .iter()
            .map(|card| card.address.clone()),
    );
    chosen.sort();
    Some(chosen)
}

/// Best first, each with the sizes of the groups that a card is in.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Root { numa: usize, root: usize },
    NumaNode(usize),
    Spread(Reverse<usize>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_are_as_close_as_can_be_and_large_groups_are_spared() {
        // Two under each root, and four on each NUMA node.
        let board = Vec::from_iter((0..8).map(|number| Card {
            address: number.to_string(),
            numa_node: Some(number / 4),
            pcie_root: Some((number / 2).to_string()),
        }));
        for (free, wanted, expected) in [
            ("01234567", 2, Some("01")),
            ("0123467", 1, Some("4")),
            ("0123467", 2, Some("67")),
            ("0245", 2, Some("45")),
            ("0246", 2, Some("02")),
            ("1234567", 3, Some("123")),
            ("1234567", 4, Some("4567")),
            ("134567", 5, Some("14567")),
            ("01", 3, None),
        ] {
            let cards = Vec::from_iter(board.iter().filter(|card| free.contains(&card.address)));
            assert_eq!(
                choose(&cards, wanted)
                    .map(|chosen| chosen.concat())
                    .as_deref(),
                expected,
                "{wanted} of {free}"
            );
        }
    }
}
