//! Spaces out the logins to each broker. With IAM, MSK's smallest brokers take four connections a second from all clients.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{kafka::wire::Address, lock::locked};

const APART: Duration = Duration::from_millis(350);
const AFTER_A_REFUSAL: Duration = Duration::from_millis(1500);
/// What MSK says, with the error code of a wrong login.
pub const TOO_MANY: &str = "Too many connects";

pub struct Pace {
    /// Absent where logins are not limited.
    next: Option<Mutex<HashMap<Address, Instant>>>,
}

impl Pace {
    pub fn new(is_limited: bool) -> Self {
        Self { next: is_limited.then(Mutex::default) }
    }

    /// A turn is taken only when it has come, so that a caller who gives up delays nobody.
    pub async fn wait_for_turn(&self, address: &Address) {
        while let Some(turn) = self.take_turn(address) {
            sleep_until(turn).await;
        }
    }

    fn take_turn(&self, address: &Address) -> Option<Instant> {
        let (mut next, now) = (locked(self.next.as_ref()?), Instant::now());
        next.retain(|_, turn| *turn > now);
        next.get(address).copied().or_else(|| next.insert(address.clone(), now + APART))
    }

    pub fn back_off(&self, address: &Address) {
        self.next.iter().for_each(|next| _ = locked(next).insert(address.clone(), Instant::now() + AFTER_A_REFUSAL));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_broker_has_its_own_turns_and_a_refusal_puts_the_next_off() {
        let (pace, [one, other]) = (Pace::new(true), ["a:1", "b:1"].map(|text| text.parse::<Address>().unwrap()));
        let start = Instant::now();
        assert_eq!((pace.take_turn(&one), pace.take_turn(&other)), (None, None));
        pace.back_off(&one);
        assert!(pace.take_turn(&one).is_some_and(|turn| turn >= start + Duration::from_secs(1)));
        let unlimited = Pace::new(false);
        assert_eq!((unlimited.take_turn(&one), unlimited.take_turn(&one)), (None, None));
    }
}
