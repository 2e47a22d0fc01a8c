//! `spec.brokers` and `spec.selfHealing`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        invalid::{Checked, each, require},
        values::{Amount, Id, Size, Span},
    },
    model::{
        rules::{BrokerSet, CapacityRule, Limits, Rules},
        settings::{Healing, SlowBrokers},
        snapshot::Capacity,
    },
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct BrokersSpec {
    /// Brokers to empty and keep empty. A hook uses a `BrokerMaintenance` instead.
    pub drain: Vec<Id>,
    /// Log dirs to empty and keep empty. Their replicas go to the broker's other dirs, and to other brokers only if
    /// those cannot take them.
    pub drain_log_dirs: Vec<LogDirSpec>,
    /// Brokers that lead no partition that another replica can lead.
    pub demote: Vec<Id>,
    /// Brokers that are left as they are: they get no new replica, and give up none for balance.
    pub exclude: Vec<Id>,
    /// How long the set of brokers must be unchanged before a new broker is filled. Default: `30s`.
    pub steady_for: Option<Span>,
    /// What brokers can carry. Fair shares follow it. A figure that is not given is what the broker reports, if anything.
    pub capacity: CapacitySpec,
    /// Never crossed by a plan, and restored first when a broker is already past one.
    pub limits: LimitsSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogDirSpec {
    /// The broker.
    pub broker: Id,
    /// The dir's absolute path, as `kafka-log-dirs` shows it.
    #[schemars(length(min = 1, max = 4096))]
    pub path: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct CapacitySpec {
    /// Figures for groups of brokers. A class with no `ids` and no `racks` is for every broker. Later classes override
    /// earlier ones, figure by figure.
    pub classes: Vec<CapacityClass>,
    /// Figures for single brokers. They override every class.
    pub overrides: Vec<CapacityOverride>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct CapacityClass {
    /// The brokers in this class.
    pub ids: Vec<Id>,
    /// The racks whose brokers are in this class.
    pub racks: Vec<String>,
    /// The size of all of a broker's log dirs together.
    pub disk_bytes: Option<Size>,
    /// What a broker can receive.
    pub network_in_bytes_per_sec: Option<Size>,
    /// What a broker can send.
    pub network_out_bytes_per_sec: Option<Size>,
    /// The cores that a broker has.
    pub cpu_cores: Option<Amount>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CapacityOverride {
    /// The broker.
    pub id: Id,
    /// The size of all of its log dirs together.
    pub disk_bytes: Option<Size>,
    /// What it can receive.
    pub network_in_bytes_per_sec: Option<Size>,
    /// What it can send.
    pub network_out_bytes_per_sec: Option<Size>,
    /// The cores that it has.
    pub cpu_cores: Option<Amount>,
}

impl CapacitySpec {
    pub(super) fn rules(&self) -> Checked<Vec<CapacityRule>> {
        let classes = each(&self.classes, "spec.brokers.capacity.classes", CapacityClass::rule)?;
        let overrides = each(&self.overrides, "spec.brokers.capacity.overrides", |one, path| {
            let class_of_one = CapacityClass {
                ids: vec![one.id],
                racks: Vec::new(),
                disk_bytes: one.disk_bytes,
                network_in_bytes_per_sec: one.network_in_bytes_per_sec,
                network_out_bytes_per_sec: one.network_out_bytes_per_sec,
                cpu_cores: one.cpu_cores,
            };
            class_of_one.rule(path)
        })?;
        Ok([classes, overrides].concat())
    }
}

impl CapacityClass {
    fn rule(&self, path: &str) -> Checked<CapacityRule> {
        let cpu_cores = self.cpu_cores.map(Amount::value);
        require(cpu_cores != Some(0.0), format!("{path}.cpuCores"), "must be above zero")?;
        let size = |size, field| Size::checked(size, format!("{path}.{field}"));
        Ok(CapacityRule {
            brokers: Some(broker_set(&self.ids, &self.racks)).filter(|set| *set != BrokerSet::default()),
            capacity: Capacity {
                disk_bytes: size(self.disk_bytes, "diskBytes")?.map(Size::bytes),
                network_in_bytes_per_sec: size(self.network_in_bytes_per_sec, "networkInBytesPerSec")?.map(Size::rate),
                network_out_bytes_per_sec: size(self.network_out_bytes_per_sec, "networkOutBytesPerSec")?
                    .map(Size::rate),
                cpu_cores,
            },
        })
    }
}

pub(super) fn broker_set(ids: &[Id], racks: &[String]) -> BrokerSet {
    BrokerSet {
        ids: ids.iter().map(|&id| id.into()).collect(),
        racks: racks.iter().map(|rack| rack.as_str().into()).collect(),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LimitsSpec {
    /// How full a disk may be. Default: 85.
    #[schemars(range(min = 1, max = 100))]
    pub disk_percent: Option<u32>,
    /// How much of a broker's network capacity may be in use, in each direction. Default: 90.
    #[schemars(range(min = 1, max = 100))]
    pub network_percent: Option<u32>,
    /// How many replicas a broker may hold. Default: any number.
    #[schemars(range(min = 1))]
    pub replicas: Option<u32>,
}

impl LimitsSpec {
    pub(super) fn settings(&self) -> Limits {
        let default = Rules::default().limits;
        Limits {
            disk_percent: self.disk_percent.unwrap_or(default.disk_percent),
            network_percent: self.network_percent.unwrap_or(default.network_percent),
            replicas: self.replicas,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SelfHealingSpec {
    /// `false` turns it off.
    pub enabled: Option<bool>,
    /// How long a broker or a log dir must be down before its replicas are rebuilt. Default: `30m`.
    pub grace: Option<Span>,
    /// With more brokers down than this, or a whole rack, nothing is rebuilt and a person is asked. Default: 1.
    #[schemars(range(min = 1))]
    pub max_brokers_down: Option<u32>,
    /// Demotes a broker that is far slower than its peers, one at a time, until it recovers. Naming it turns it on.
    /// A slow broker is reported either way.
    pub slow_brokers: Option<SlowBrokersSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlowBrokersSpec {
    /// Default: as `selfHealing.enabled`.
    pub enabled: Option<bool>,
    /// How long a broker must be slow to be named, and then well to have recovered. Default: `5m`.
    pub after: Option<Span>,
}

impl SelfHealingSpec {
    pub(super) fn slow_brokers(&self) -> Option<SlowBrokers> {
        self.slow_brokers.as_ref().map(|spec| SlowBrokers {
            after: Span::or(spec.after, SlowBrokers::default().after),
            demotes: spec.enabled.or(self.enabled) != Some(false),
            demoted: None,
        })
    }

    pub(super) fn settings(&self) -> Option<Healing> {
        let default = Healing::default();
        (self.enabled != Some(false)).then(|| Healing {
            grace: Span::or(self.grace, default.grace),
            max_brokers_down: self.max_brokers_down.unwrap_or(default.max_brokers_down),
        })
    }
}
