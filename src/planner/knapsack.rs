//! The fewest bytes that move an amount of one load off a broker, or on to it.

/// The splits that are made before the lowest bound so far has to do.
const MOST_SPLITS: usize = 100;

/// An amount of load that one copy moves, and the bytes that it copies.
#[derive(Clone, Copy)]
pub struct Item {
    pub amount: f64,
    pub bytes: f64,
}

/// The choices in which some items are taken or left for good.
struct Branch {
    decided: Vec<usize>,
    /// Of those taken.
    bytes: f64,
    missing: f64,
    bound: f64,
    /// The item that the bound takes in part.
    split: Option<usize>,
}

/// The other functions expect this order.
pub fn sort_by_value(items: &mut Vec<Item>) {
    items.retain(|item| item.amount > 0.0);
    items.sort_unstable_by(|a, b| (a.bytes / a.amount).total_cmp(&(b.bytes / b.amount)));
}

/// If the last item may go in part.
pub fn cheapest(items: &[Item], mut amount: f64) -> f64 {
    let mut bytes = 0.0;
    for item in items {
        if amount <= 0.0 {
            break;
        }
        bytes += item.bytes * (amount / item.amount).min(1.0);
        amount -= item.amount;
    }
    bytes
}

/// No whole items move the amount for less. It is their least where a few splits settle that.
pub fn cheapest_whole(items: &[Item], amount: f64) -> f64 {
    let mut open = Vec::from_iter(Branch::new(items, Vec::new(), 0.0, amount));
    for splits in 0.. {
        let Some(lowest) = (0..open.len()).min_by(|&a, &b| open[a].bound.total_cmp(&open[b].bound)) else { break };
        let Branch { mut decided, bytes, missing, bound, split } = open.swap_remove(lowest);
        let Some(split) = split.filter(|_| splits < MOST_SPLITS) else { return bound };
        decided.push(split);
        open.extend(Branch::new(items, decided.clone(), bytes + items[split].bytes, missing - items[split].amount));
        open.extend(Branch::new(items, decided, bytes, missing));
    }
    0.0
}

impl Branch {
    /// Absent if the items that are left are too few.
    fn new(items: &[Item], decided: Vec<usize>, bytes: f64, missing: f64) -> Option<Self> {
        let (mut bound, mut rest, mut split) = (bytes, missing, None);
        let mut undecided = (0..items.len()).filter(|at| !decided.contains(at));
        while rest > 0.0 {
            let at = undecided.next()?;
            bound += items[at].bytes * (rest / items[at].amount).min(1.0);
            rest -= items[at].amount;
            split = (rest < 0.0).then_some(at);
        }
        Some(Self { decided, bytes, missing, bound, split })
    }
}
