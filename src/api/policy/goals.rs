//! `spec.goals`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        invalid::{Checked, require},
        values::Amount,
    },
    model::rules::{Band, Goal},
};

const COUNTS_ONLY: &str = "only counts accept a tolerancePercent of 0";
const TRIGGER_TOO_LOW: &str = "triggerPercent must not be below tolerancePercent, which is 10 by default";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = (["disk", "networkIn", "networkOut", "cpu", "logDirs"].map(|goal| serde_json::json!({
    "rule": format!("!has(self.{goal}) || !has(self.{goal}.tolerancePercent) || self.{goal}.tolerancePercent > 0"),
    "message": COUNTS_ONLY,
    "fieldPath": format!(".{goal}.tolerancePercent"),
})))))]
pub struct GoalsSpec {
    /// Bytes stored. `ignoreBelow` is `1Gi` by default.
    pub disk: Option<GoalSpec>,
    /// Bytes a second received, as leader or follower. `ignoreBelow` is `256Ki` by default.
    pub network_in: Option<GoalSpec>,
    /// Bytes a second sent to consumers and followers. `ignoreBelow` is `256Ki` by default.
    pub network_out: Option<GoalSpec>,
    /// The number of replicas.
    pub replicas: Option<GoalSpec>,
    /// The number of partitions led.
    pub leaders: Option<GoalSpec>,
    /// Cores in use. Needs Prometheus. Off unless named. `ignoreBelow` is `100m` by default.
    pub cpu: Option<GoalSpec>,
    /// Each topic's own replicas and leaders. Off unless named.
    pub topic_spread: Option<GoalSpec>,
    /// How full the volumes inside each broker are. Its moves cross no network. `ignoreBelow` is `1Gi` by default, of
    /// replicas on a volume.
    pub log_dirs: Option<GoalSpec>,
    /// Orders followers so that no survivor of a broker's or a rack's failure takes too much. Copies nothing. Off unless
    /// named.
    pub failover: Option<FailoverSpec>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailoverSpec {
    /// `false` turns the goal off.
    pub enabled: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.triggerPercent) || self.triggerPercent >= (has(self.tolerancePercent) ? self.tolerancePercent : 10)",
    "message": TRIGGER_TOO_LOW,
}]))]
pub struct GoalSpec {
    /// `false` turns the goal off.
    pub enabled: Option<bool>,
    /// A plan brings every broker within this much of its fair share. Only counts accept 0. Default: 10.
    #[schemars(range(max = 100))]
    pub tolerance_percent: Option<u32>,
    /// A broker that stays further than this from its fair share starts a plan. Default: 15, or 5 above a tolerance of
    /// 15 or more.
    #[schemars(range(max = 1000))]
    pub trigger_percent: Option<u32>,
    /// A load that is under this on every broker is noise, and is not balanced. In the goal's own unit.
    pub ignore_below: Option<Amount>,
}

impl GoalsSpec {
    pub(super) fn bands(&self) -> Checked<BTreeMap<Goal, Band>> {
        let named = [
            (Goal::Disk, self.disk),
            (Goal::NetworkIn, self.network_in),
            (Goal::NetworkOut, self.network_out),
            (Goal::Replicas, self.replicas),
            (Goal::Leaders, self.leaders),
            (Goal::Cpu, self.cpu),
            (Goal::TopicSpread, self.topic_spread),
        ];
        let mut bands = BTreeMap::new();
        for (goal, spec) in named {
            let band = spec.unwrap_or_default().band(goal)?;
            if spec.map_or(Goal::ON_BY_DEFAULT.contains(&goal), |spec| spec.enabled != Some(false)) {
                bands.insert(goal, band);
            }
        }
        Ok(bands)
    }

    pub(super) fn log_dirs(&self) -> Checked<Option<Band>> {
        let spec = self.log_dirs.unwrap_or_default();
        Ok(Some(spec.band(Goal::LogDirs)?).filter(|_| spec.enabled != Some(false)))
    }

    pub(super) fn failover(&self) -> bool {
        self.failover.is_some_and(|spec| spec.enabled != Some(false))
    }
}

impl GoalSpec {
    fn band(self, goal: Goal) -> Checked<Band> {
        let default = Band::default_for(goal);
        let tolerance_percent = self.tolerance_percent.unwrap_or(default.tolerance_percent);
        let trigger_percent = self.trigger_percent.unwrap_or(match tolerance_percent < default.trigger_percent {
            true => default.trigger_percent,
            false => tolerance_percent.saturating_add(default.trigger_percent - default.tolerance_percent),
        });
        let is_count = matches!(goal, Goal::Replicas | Goal::Leaders | Goal::TopicSpread);
        require(is_count || tolerance_percent > 0, format!("spec.goals.{goal}.tolerancePercent"), COUNTS_ONLY)?;
        require(trigger_percent >= tolerance_percent, format!("spec.goals.{goal}.triggerPercent"), TRIGGER_TOO_LOW)?;
        let ignore_below = self.ignore_below.map_or(default.ignore_below, Amount::value);
        Ok(Band { tolerance_percent, trigger_percent, ignore_below })
    }
}
