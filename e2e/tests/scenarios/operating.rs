//! The operator as a Kubernetes program: what it waits for, what it stores, and what it costs.

use std::fs;

use evenkeel_e2e::admin::{Throttles, round_robin};
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{POLICY, check_at_rest, resource};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_policy_waits_for_its_secret_and_outlasts_losing_it),
        scenario!(a_quiet_cluster_causes_no_write_and_sigterm_frees_the_leases),
        scenario!(a_plan_too_large_for_one_object_is_approved_and_run),
        scenario!(a_plan_that_a_quota_refuses_is_reported_and_moves_nothing),
        scenario!(a_plan_that_an_admission_policy_refuses_is_reported_whatever_the_code),
        scenario!(a_plan_of_a_hundred_thousand_moves_is_one_resource).slow(),
        scenario!(a_hundred_policies_fit_one_operator).slow(),
        scenario!(no_policys_patterns_exhaust_the_operators_memory),
        scenario!(a_missing_crd_is_named_with_its_cure).slow(),
    ]
}

fn a_policy_waits_for_its_secret_and_outlasts_losing_it(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, namespace) = (stage.admin(), &stage.namespace);
    // Each copy outlasts the throttle's burst, so it is still running when the policy breaks.
    let traffic = stage.traffic_on("orders", &[6 * MIB; 3])?;
    let mut operator = stage.operator()?;
    let create_secret = || namespace.apply(&evenkeel_e2e::stage::secret("login", json!({"token": "x"}), true));
    stage.apply_policy(json!({
        "prometheus": {"auth": {"bearerSecret": {"name": "login"}}},
        "goals": {"networkIn": {"enabled": false}, "networkOut": {"enabled": false}},
        "brokers": {"drain": [2]},
        "execution": {"throttle": {"maxBytesPerSec": "384Ki"}, "maxConcurrentMoves": 1},
    }))?;
    stage.wait_until_policy_says("Ready=False WaitingForSecret: .*no Secret login")?;
    let check_settles_unfinished = |reason: &str, left: usize| {
        stage.wait_until_policy_says(reason)?;
        wait_until("the move has ended and its throttle is gone", || {
            ensure!(admin.layout()?.values().all(|replicas| replicas.len() == 3), "an old replica is left");
            check_at_rest(admin, &Throttles::new())
        })?;
        holds_for(seconds(2), "nothing new starts", || check_at_rest(admin, &Throttles::new()))?;
        let found = admin.metadata()?.replicas_on(2);
        ensure!(found == left, "broker 2 holds {found} replicas, not {left}");
        Ok(())
    };

    stage.wait_for_move_after(create_secret)?;
    namespace.kubectl(&["delete", "secret", "login"])?.success()?;
    check_settles_unfinished("WaitingForSecret", 2)?;

    // A process that has never seen a valid spec must manage too.
    stage.wait_for_move_after(create_secret)?;
    operator.kill();
    stage.patch_policy(json!({"gates": {"consumerLag": {"groups": ["("], "max": 1}}}))?;
    let _operator = stage.operator()?;
    check_settles_unfinished("Stalled=True InvalidSpec", 1)?;

    stage.patch_policy(json!({"gates": {"consumerLag": null}, "execution": null}))?;
    wait_until("broker 2 is empty", || {
        ensure!(admin.metadata()?.replicas_on(2) == 0);
        check_at_rest(admin, &Throttles::new())
    })?;
    ensure!(stage.plans()?.len() == 1, "the plan was not resumed, but made again");
    traffic.verify().map(drop)
}

fn policy_for(kafka: &FakeKafka, name: &str, mut spec: Value) -> Value {
    spec["kafka"] = json!({"bootstrapServers": [kafka.address(0)]});
    resource("BalancePolicy", name, spec)
}

fn balanced_cluster() -> Cluster {
    Cluster::new(Product::KRaft, 3).topic("orders", round_robin(30, 3, &[0, 1, 2]), MIB)
}

fn a_quiet_cluster_causes_no_write_and_sigterm_frees_the_leases(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, balanced_cluster().start()?);
    let mut operator = Operator::start(&namespace)?;
    namespace.apply(&policy_for(&kafka, POLICY, json!({"mode": "Auto", "interval": "1s"})))?;
    namespace.wait_for(Kind::POLICY, POLICY, "Balanced", "True")?;
    let stored = || {
        let kinds = [Kind::POLICY, Kind::PLAN, Kind::CONFIG_MAP, Kind::EVENT];
        kinds.into_iter().map(|kind| namespace.list(kind)).collect::<Result<Vec<_>>>()
    };
    let before = wait_until("the event is recorded, and every gate has been read", || {
        ensure!(namespace.list(Kind::EVENT)?.iter().any(|event| event["reason"] == "Balanced"));
        ensure!(!namespace.get(Kind::POLICY, POLICY)?["status"]["signals"].to_string().contains("yet to be read"));
        stored()
    })?;
    holds_for(seconds(4), "nothing is written", || {
        let now = stored()?;
        ensure!(now == before, "{before:?}\nbecame\n{now:?}");
        Ok(())
    })?;
    operator.get("/readyz")?;
    let table = namespace.kubectl(&["get", "balancepolicies", "--no-headers"])?.success()?;
    ensure!(table.split_whitespace().take(5).eq([POLICY, "Auto", "True", "True", "Balanced"]), "{table}");

    ensure!(operator.terminate()?.success(), "SIGTERM is no clean end");
    let leases = namespace.list(Kind::LEASE)?;
    ensure!(leases.len() == 2 && leases.iter().all(|lease| lease["spec"]["holderIdentity"].is_null()), "{leases:?}");
    // With nothing to settle, deletion needs no operator.
    namespace.kubectl(&["delete", "balancepolicy", POLICY, "--timeout=60s"])?.success().map(drop)
}

/// Has the operator plan to demote a broker that leads this many partitions, checks how that is stored, and approves
/// it for a new operator, which has only what is stored to go by.
fn approved_demotion(lab: &Lab, topic: &str, moves: usize) -> Result<(Namespace, FakeKafka, Operator, Object)> {
    let namespace = lab.namespace()?;
    let kafka = Cluster::new(Product::KRaft, 2).topic(topic, vec![vec![0, 1]; moves], MIB).start()?;
    let mut operator = Operator::start(&namespace)?;
    let spec = json!({"brokers": {"demote": [0]}, "execution": {"maxConcurrentLeaderChanges": 1000}});
    namespace.apply(&policy_for(&kafka, POLICY, spec))?;
    namespace.wait_until_says(Kind::POLICY, POLICY, "AwaitingApproval")?;
    let [plan] = <[Object; 1]>::try_from(namespace.list(Kind::PLAN)?).ok().context("there is not exactly one plan")?;
    ensure!(plan["spec"]["moveCount"] == moves && plan["spec"]["moves"].to_string().len() <= 33 << 10);

    let is_part = |object: &Object| object["metadata"]["ownerReferences"][0]["uid"] == plan["metadata"]["uid"];
    let parts: Vec<_> = namespace.list(Kind::CONFIG_MAP)?.into_iter().filter(is_part).collect();
    let in_parts: usize =
        parts.iter().filter_map(|part| Some(part["data"]["moves.jsonl"].as_str()?.lines().count())).sum();
    ensure!(in_parts > 0 && in_parts + plan.targets()?.len() == moves, "its ConfigMaps hold {in_parts} moves");
    ensure!(parts.iter().all(|part| part["immutable"] == true), "a part can be changed");
    let edit = namespace.patch(Kind::PLAN, plan.name(), json!({"spec": {"moves": []}}));
    ensure!(edit.is_err(), "the plan can be changed");
    operator.kill();
    namespace.annotate(Kind::PLAN, plan.name(), "evenkeel.dev/approved", "true")?;
    let operator = Operator::start(&namespace)?;
    Ok((namespace, kafka, operator, plan))
}

fn handed_over(kafka: &FakeKafka) -> usize {
    kafka.with(|cluster| cluster.partitions().filter(|partition| partition.leader == 1).count())
}

fn a_plan_too_large_for_one_object_is_approved_and_run(lab: &Lab) -> Result<()> {
    let (namespace, kafka, _operator, plan) = approved_demotion(lab, &"long".repeat(60), 900)?;
    namespace.wait_for(Kind::PLAN, plan.name(), "Complete", "True")?;
    ensure!(handed_over(&kafka) == 900, "broker 0 still leads");
    Ok(())
}

fn a_plan_that_a_quota_refuses_is_reported_and_moves_nothing(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let none = json!({"count/rebalanceplans.evenkeel.dev": "0"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "plans"}});
    namespace.apply(&quota)?;
    // Admission goes by the status, which a controller manager would write.
    let status = json!({"status": {"hard": none, "used": none}}).to_string();
    namespace
        .kubectl(&["patch", "quota", "plans", "--subresource=status", "--type=merge", "-p", &status])?
        .success()?;
    check_plan_is_refused(&namespace, "exceeded quota: plans")
}

fn a_plan_that_an_admission_policy_refuses_is_reported_whatever_the_code(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let name = namespace.name();
    let version = "admissionregistration.k8s.io/v1";
    let admission = |kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let resources = ["rebalanceplans", "resourcequotas"];
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": resources});
    let only_here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "false", "reason": "RequestEntityTooLarge", "message": "too large for us"}],
    });
    namespace.apply(&admission("ValidatingAdmissionPolicy", policy))?;
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    namespace.apply(&admission("ValidatingAdmissionPolicyBinding", binding))?;
    wait_until("the admission policy is in force", || {
        namespace.kubectl(&["create", "quota", "probe", "--dry-run=server"])?.exits_with(1)
    })?;
    check_plan_is_refused(&namespace, "too large for us")
}

fn check_plan_is_refused(namespace: &Namespace, cause: &str) -> Result<()> {
    let kafka = balanced_cluster().start()?;
    let _operator = Operator::start(namespace)?;
    namespace.apply(&policy_for(&kafka, POLICY, json!({"mode": "Auto", "brokers": {"demote": [0]}})))?;
    namespace.wait_until_says(Kind::POLICY, POLICY, &format!("WriteRefused: .*{cause}"))?;
    let led = kafka.with(|cluster| cluster.partitions().filter(|partition| partition.leader == 0).count());
    ensure!(led == 10, "a leader was changed with no plan stored");
    Ok(())
}

fn a_plan_of_a_hundred_thousand_moves_is_one_resource(lab: &Lab) -> Result<()> {
    let (namespace, kafka, _operator, plan) = approved_demotion(lab, "orders", 100_000)?;
    let in_plan_itself = plan.targets()?.len();
    wait_until("moves from its ConfigMaps have run", || {
        ensure!(handed_over(&kafka) > in_plan_itself);
        Ok(())
    })?;
    ensure!(namespace.list(Kind::PLAN)?.len() == 1, "the plan was made again");
    Ok(())
}

fn peak_memory(operator: &Operator) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", operator.id()))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kibibytes.context("the kernel tells no peak")?.parse::<u64>()? * KIB)
}

/// The limit for one policy is for a release build, which `EVENKEEL_BINARY` can name; a debug build's code is larger.
fn a_hundred_policies_fit_one_operator(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let operator = Operator::start(&namespace)?;
    let named = |index| {
        let mut cluster = balanced_cluster();
        cluster.name = format!("-{index}");
        cluster.start()
    };
    let clusters = (0..100).map(named).collect::<Result<Vec<_>>>()?;
    for (count, limit) in [(1, 40 * MIB), (100, 128 * MIB)] {
        let spec = json!({"mode": "Auto", "interval": "10s"});
        let policies =
            (0..count).map(|index| policy_for(&clusters[index], &format!("policy-{index}"), spec.clone()).to_string());
        namespace
            .kubectl_with_input(&["apply", "--filename=-"], &policies.collect::<Vec<_>>().join("\n"))?
            .success()?;
        let check_all_act =
            || namespace.list(Kind::POLICY)?.iter().try_for_each(|policy| policy.check_says("Ready=True Balanced"));
        wait_until("every policy is balanced", check_all_act)?;
        holds_for(seconds(12), "they stay so", check_all_act)?;
        let peak = peak_memory(&operator)?;
        print!("{count} policies: {} MiB, ", peak / MIB);
        let is_excused = count == 1 && std::env::var_os("EVENKEEL_BINARY").is_none();
        ensure!(peak <= limit || is_excused, "the limit is {} MiB", limit / MIB);
    }
    Ok(())
}

fn no_policys_patterns_exhaust_the_operators_memory(lab: &Lab) -> Result<()> {
    /// Half of what the chart allows for all policies together.
    const LIMIT: u64 = 256 * MIB;
    let (namespace, kafka) = (lab.namespace()?, balanced_cluster().start()?);
    let operator = Operator::start(&namespace)?;
    let check_memory = || {
        let peak = peak_memory(&operator)?;
        print!("{} MiB, ", peak / MIB);
        ensure!(peak < LIMIT, "the operator took {} MiB", peak / MIB);
        Ok(())
    };
    let rule = |team| json!({"topics": [format!(r"^team{team}\.[\w-]{{1,64}}$")], "avoid": {"ids": [0]}});
    let topics = json!({"placement": (0..130).map(rule).collect::<Vec<_>>()});
    namespace.apply(&policy_for(&kafka, POLICY, json!({"mode": "Observe", "interval": "1s", "topics": topics})))?;
    namespace.wait_for(Kind::POLICY, POLICY, "Balanced", "True")?;
    check_memory()?;

    let excluded: Vec<_> = (0..3000).map(|team| format!(r"^\w{{1,200}}\.team{team}\.[\w-]{{1,200}}$")).collect();
    namespace.apply(&policy_for(&kafka, "greedy", json!({"mode": "Observe", "topics": {"exclude": excluded}})))?;
    namespace.wait_until_says(Kind::POLICY, "greedy", "Stalled=True InvalidSpec: .*spec.topics.exclude")?;
    namespace.patch(Kind::POLICY, POLICY, json!({"spec": {"interval": "2s"}}))?;
    namespace.wait_for(Kind::POLICY, POLICY, "Balanced", "True")?;
    check_memory()
}

fn a_missing_crd_is_named_with_its_cure(_: &Lab) -> Result<()> {
    let bare = Kubernetes::launch()?;
    let outcome = run(evenkeel()?.args(["operator", "--listen=127.0.0.1:0"]).env("KUBECONFIG", bare.kubeconfig()))?;
    let complaint = outcome.exits_with(1)?.stderr;
    ensure!(complaint.contains("BalancePolicy is not installed") && complaint.contains("evenkeel crds"), "{complaint}");
    Ok(())
}
