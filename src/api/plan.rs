//! `RebalancePlan`: one whole job, however large, and how its moves are spread over it and its ConfigMaps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::{APPROVED_ANNOTATION, APPROVED_BY_ANNOTATION, CANCEL_ANNOTATION, ROLLBACK_ANNOTATION};
use crate::model::{
    disks::DiskFill,
    plan::{Cost, Failover, GoalOutcome, Kind, Move, Plan},
    progress::{Asked, Origin, PlanRecord, PlanStatus},
    snapshot::TrafficSource,
};

/// The API server checks and stores the whole plan on each write of its status, so the plan itself holds few moves.
const MAX_BYTES_OF_MOVES: usize = 32 << 10;
/// A ConfigMap holds 1 MiB.
const MAX_PART_BYTES: usize = 900 << 10;
/// The key of a part's ConfigMap. It holds one move a line, in JSON.
pub const PART_KEY: &str = "moves.jsonl";

/// Written by the operator, and never changed.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "evenkeel.dev", version = "v1alpha1", kind = "RebalancePlan", namespaced)]
#[kube(status = "RebalancePlanStatus", shortname = "rp", category = "evenkeel")]
#[kube(
    doc = "One job of moves, made by the operator for a BalancePolicy. Annotations approve it, cancel it and roll it back."
)]
#[kube(printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policy"))]
#[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.kind"))]
#[kube(printcolumn(name = "Moves", type_ = "integer", json_path = ".spec.moveCount"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(
    name = "Approved",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Approved\")].status"
))]
#[kube(printcolumn(name = "Progress", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "a plan cannot be changed"}]))]
pub struct RebalancePlanSpec {
    /// The `BalancePolicy` that it was made for.
    pub policy: String,
    /// Its kind of work.
    pub kind: Kind,
    #[serde(flatten)]
    pub origin: Origin,
    /// What it copies and changes, and the least that any plan could copy.
    pub cost: Cost,
    /// Each broker's load before and after, for each goal.
    #[serde(default)]
    pub goals: Vec<GoalOutcome>,
    /// For each goal or rule that it leaves unmet: why, and what would help.
    #[serde(default)]
    pub advice: Vec<String>,
    /// What was unknown or skipped.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Each way in which data is less safe afterwards. A plan that has any starts only when it is approved by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub risks: Vec<String>,
    /// The broker and the rack whose loss is worst, with the busiest survivor, before and after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// Where the traffic that it goes by was measured: in Prometheus, or from Kafka's offsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_source: Option<TrafficSource>,
    /// The same as `goals`, for those whose load is under `ignoreBelow` on every broker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_goals: Vec<GoalOutcome>,
    /// How full the disks are, before and after. Past 300 disks, the fullest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskFill>,
    /// How many moves it has, those in `overflow` included.
    pub move_count: u64,
    /// The moves, in the order in which they start, as far as they fit into 32 KiB, which is about 200.
    #[serde(default)]
    pub moves: Vec<Move>,
    /// Where the remaining moves are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overflow: Option<Overflow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overflow {
    /// How many ConfigMaps hold them. They are named `<plan>-moves-0` and so on.
    pub parts: u32,
    /// The SHA-256 of the parts, one after the other.
    pub digest: String,
}

/// How far the plan has come, and its timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RebalancePlanStatus {
    /// `Approved` and `Complete`.
    #[schemars(schema_with = "super::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// Progress in words.
    pub summary: String,
    #[serde(flatten)]
    pub plan: PlanStatus,
}

impl RebalancePlanSpec {
    /// The spec, and the text of each ConfigMap that it needs.
    pub fn split(policy: &str, plan: &Plan, origin: &Origin) -> serde_json::Result<(Self, Vec<String>)> {
        let mut spec = Self {
            policy: policy.to_owned(),
            kind: plan.kind,
            origin: origin.clone(),
            cost: plan.cost.clone(),
            goals: plan.goals.clone(),
            advice: plan.advice.clone(),
            warnings: plan.warnings.clone(),
            risks: plan.risks.clone(),
            failover: plan.failover.clone(),
            traffic_source: plan.traffic_source,
            ignored_goals: plan.ignored_goals.clone(),
            disks: plan.disks.clone(),
            move_count: plan.moves.len() as u64,
            moves: Vec::new(),
            overflow: None,
        };
        let (mut bytes, mut parts) = (0, Vec::<String>::new());
        for step in &plan.moves {
            let line = serde_json::to_string(step)? + "\n";
            bytes += line.len();
            match parts.last_mut() {
                _ if bytes <= MAX_BYTES_OF_MOVES => spec.moves.push(step.clone()),
                Some(part) if part.len() + line.len() <= MAX_PART_BYTES => part.push_str(&line),
                _ => parts.push(line),
            }
        }
        spec.overflow = (!parts.is_empty()).then(|| Overflow { parts: parts.len() as u32, digest: digest(&parts) });
        Ok((spec, parts))
    }

    /// Absent when the parts are not the ones that the plan was made with.
    pub fn join(&self, parts: &[String]) -> Option<Plan> {
        if self.overflow.as_ref().map_or(!parts.is_empty(), |overflow| overflow.digest != digest(parts)) {
            return None;
        }
        let mut moves = self.moves.clone();
        for line in parts.iter().flat_map(|part| part.lines()) {
            moves.push(serde_json::from_str(line).ok()?);
        }
        let Self { kind, cost, goals, advice, warnings, risks, failover, .. } = self;
        Some(Plan {
            goals: goals.clone(),
            advice: advice.clone(),
            warnings: warnings.clone(),
            risks: risks.clone(),
            failover: failover.clone(),
            traffic_source: self.traffic_source,
            ignored_goals: self.ignored_goals.clone(),
            disks: self.disks.clone(),
            ..Plan::new(*kind, moves, cost.clone())
        })
    }
}

fn digest(parts: &[String]) -> String {
    format!("sha256:{:x}", parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize())
}

impl RebalancePlan {
    pub fn record(&self) -> PlanRecord {
        let is_set = |annotation| self.annotations().get(annotation).is_some_and(|value| value == "true");
        PlanRecord {
            name: self.name_any().into(),
            kind: self.spec.kind,
            created_at: self.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            origin: self.spec.origin.clone(),
            asked: Asked {
                approve: is_set(APPROVED_ANNOTATION),
                rollback: is_set(ROLLBACK_ANNOTATION),
                cancel: is_set(CANCEL_ANNOTATION),
                approved_by: self.annotations().get(APPROVED_BY_ANNOTATION).map(|who| who.chars().take(253).collect()),
                delete: self.metadata.deletion_timestamp.is_some(),
            },
            status: self.status.as_ref().map(|status| status.plan.clone()).unwrap_or_default(),
        }
    }

    /// The ConfigMaps that hold the moves that did not fit, in order.
    pub fn part_names(&self) -> impl Iterator<Item = String> + use<> {
        let (name, parts) = (self.name_any(), self.spec.overflow.as_ref().map_or(0, |overflow| overflow.parts));
        (0..parts).map(move |index| format!("{name}-moves-{index}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ids::BrokerId, plan::Purpose, snapshot::Storage, units::Bytes};

    fn plan_of(moves: i32) -> Plan {
        let step = |partition| Move {
            new_dirs: Vec::new(),
            topic: "orders".into(),
            topic_id: Some("q1Sh-9_ISia_zwGINzRvyQ".into()),
            partition,
            from: [0, 1, 2].map(BrokerId).into(),
            to: [3, 1, 2].map(BrokerId).into(),
            bytes: Bytes(1 << 30),
            serves: Purpose::Drain,
            storage: Storage::Local,
            dirs: None,
        };
        let moves = (0..moves).map(step).collect();
        Plan { risks: vec!["A zone is lost.".into()], ..Plan::new(Kind::Drain, moves, Cost::default()) }
    }

    #[test]
    fn a_hundred_thousand_moves_fit_into_objects_that_the_api_server_takes() {
        let plan = plan_of(100_000);
        let (spec, parts) = RebalancePlanSpec::split("prod", &plan, &Origin::default()).unwrap();
        assert!(spec.moves.len() >= 200 && serde_json::to_vec(&spec).unwrap().len() <= 33 << 10);
        assert!(parts.iter().all(|part| part.len() < 1 << 20));
        assert!(spec.join(&parts) == Some(plan));
    }

    #[test]
    fn a_part_that_is_changed_or_missing_makes_no_plan() {
        let (spec, parts) = RebalancePlanSpec::split("prod", &plan_of(3000), &Origin::default()).unwrap();
        assert!(spec.join(&[parts[0].replacen("[3,1,2]", "[4,1,2]", 1)]).is_none());
        assert!(spec.join(&[]).is_none());
    }
}
