//! The settings of a broker's replica fetchers that make writes stall during a move, whatever the client does.

use futures::future::join_all;

use super::{configs, router::Routes, wire::Pool};
use crate::model::{checkup::Finding, copies::FETCH, ids::named};

pub const FETCH_BYTES: &str = "replica.fetch.max.bytes";
const CHECK: &str = "Replica fetchers";

struct Setting {
    key: &'static str,
    stalls: fn(u64) -> bool,
    effect: &'static str,
    cure: &'static str,
}

const SETTINGS: [Setting; 3] = [
    Setting {
        key: "replica.fetch.backoff.ms",
        stalls: |millis| millis > 100,
        effect: "a change of leader or the removal of a replica can stall a partition's acks=all writes for that long",
        cure: "set it to 100, which takes a restart",
    },
    Setting {
        key: "num.replica.fetchers",
        stalls: |fetchers| fetchers == 1,
        effect: "every partition that is replicated between two brokers waits for each fetch of a copy",
        cure: "double it with kafka-configs.sh --alter --entity-type brokers --entity-default, which takes no restart",
    },
    Setting {
        key: FETCH_BYTES,
        stalls: |bytes| bytes > FETCH.0,
        effect: "writes wait behind that much of a copy in each fetch",
        cure: "set it to 1048576, which takes a restart; a larger batch is still replicated",
    },
];

pub async fn check(pool: &Pool, routes: &Routes) -> Vec<Finding> {
    let keys = &SETTINGS.map(|setting| setting.key);
    let read = routes.brokers.iter().map(|(id, address)| async move {
        // The checks of each broker and of the ACLs report a failure.
        configs::of_broker(pool, address, *id, keys).await.ok().map(|configs| (id, configs))
    });
    let brokers: Vec<_> = join_all(read).await.into_iter().flatten().collect();
    let warn = |Setting { key, stalls, effect, cure }: &Setting| {
        let values = brokers.iter().filter_map(|(id, configs)| Some((*id, configs.number(key)?)));
        let (ids, values): (Vec<_>, Vec<u64>) = values.filter(|&(_, value)| stalls(value)).unzip();
        let worst = values.into_iter().max()?;
        Some(Finding::warn(CHECK, format!("{key} is {worst} on {}, so {effect}", named(ids)), *cure))
    };
    let findings: Vec<_> = SETTINGS.iter().filter_map(warn).collect();
    if findings.is_empty() && !brokers.is_empty() {
        return vec![Finding::pass(CHECK, "no setting lengthens a stall during a move")];
    }
    findings
}
