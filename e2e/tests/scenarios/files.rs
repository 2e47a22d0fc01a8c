//! The command line on files alone. No server runs.

use std::process::{Command, Stdio};

use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{run, run_with_input};
use evenkeel_e2e::product::binary;
use evenkeel_e2e::stage::resource;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_description_saved_by_powershell_plans_through_a_pipe),
        scenario!(a_snapshot_needs_no_secret_and_an_unknown_broker_is_named),
        scenario!(exit_codes_tell_bad_input_from_failure),
        scenario!(a_closed_pipe_is_no_failure),
        scenario!(every_example_is_valid),
        scenario!(it_serves_as_a_kubectl_plugin),
    ]
}

/// Partitions with two replicas on all but the last broker, of sizes that follow no pattern.
pub fn skewed_snapshot(topic: &str, brokers: u64, partitions: u64) -> Value {
    let partition = |index: u64| {
        let (first, size) = (index % (brokers - 1), (index * 7919 % 101 + 20) * 50 * MIB);
        let replicas = [first, (first + 1) % (brokers - 1)];
        json!({"partition": index, "replicas": replicas, "sizeBytes": size, "bytesInPerSec": size / 9000, "bytesOutPerSec": size / 4000})
    };
    json!({
        "version": 1,
        "brokers": (0..brokers).map(|id| json!({"id": id})).collect::<Value>(),
        "topics": [{"name": topic, "partitions": (0..partitions).map(partition).collect::<Value>()}],
    })
}

/// Nothing listens on its address, and its Secret is nowhere.
fn policy(brokers: Value, topics: Value) -> String {
    let sasl = json!({"mechanism": "PLAIN", "passwordSecret": {"name": "login"}});
    let kafka = json!({"bootstrapServers": ["127.0.0.1:1"], "sasl": sasl});
    format!("{:#}", resource("BalancePolicy", "prod", json!({"kafka": kafka, "brokers": brokers, "topics": topics})))
}

fn a_description_saved_by_powershell_plans_through_a_pipe(lab: &Lab) -> Result<()> {
    let line = |index| format!("\tTopic: orders\tPartition: {index}\tLeader: 1\tReplicas: 1\tIsr: 1\r\n");
    let text = "\u{feff}".to_owned() + &(0..40).map(line).collect::<String>();
    lab.file("topics.txt", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    let snapshot = lab.cli(&["snapshot", "--from", "topics.txt", "--broker", "2"])?.success()?;
    let plan =
        run_with_input(evenkeel()?.args(["plan", "--snapshot", "-", "-o", "reassignment"]), &snapshot)?.json()?;
    let moved = plan["partitions"].as_array().context("no partitions")?;
    // The band of each broker is 18 to 22, and with no sizes the fewest moves win.
    ensure!(moved.len() == 18 && moved.iter().all(|entry| entry["replicas"] == json!([2])), "{plan}");
    Ok(())
}

fn a_snapshot_needs_no_secret_and_an_unknown_broker_is_named(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", skewed_snapshot("orders", 4, 30).to_string())?;
    let plan_to_drain = |brokers: &[BrokerId]| {
        lab.file("policy.json", policy(json!({"drain": brokers}), json!({})))?;
        lab.cli(&["plan", "--snapshot", "snapshot.json", "--policy", "policy.json", "-o", "json"])
    };
    let refusal = plan_to_drain(&[0, 77])?.exits_with(2)?.stderr;
    ensure!(refusal.contains("broker 77"), "{refusal}");
    let plan = plan_to_drain(&[0])?.json()?;
    let drained = plan["moves"].as_array().into_iter().flatten().filter(|step| step["serves"] == "drain");
    ensure!(drained.count() == 20, "{plan}");
    Ok(())
}

fn exit_codes_tell_bad_input_from_failure(lab: &Lab) -> Result<()> {
    let snapshot = skewed_snapshot("orders", 3, 6).to_string();
    lab.file("good.json", &snapshot)?;
    lab.file("cut.json", &snapshot[..snapshot.len() / 2])?;
    lab.file("empty.json", "")?;
    lab.file("deep.yaml", "[\"]\",".repeat(500_000))?;
    lab.file("aliases.yaml", format!("a: &a [{}]\nb: [{}]", "x,".repeat(50_000), "*a,".repeat(50_000)))?;
    lab.file("regex.json", policy(json!({}), json!({"exclude": ["(unclosed"]})))?;
    lab.file("impossible.json", policy(json!({"drain": [0, 1]}), json!({})))?;
    for (line, code, cause) in [
        ("plan", 2, "--bootstrap-server"),
        ("plan --bootstrap-server kafka", 2, "a host and a port"),
        ("plan --snapshot absent.json", 2, "absent.json: cannot be read"),
        ("plan --snapshot cut.json", 2, "cut off"),
        ("snapshot --from empty.json", 2, "empty.json: is empty"),
        ("plan --snapshot good.json --policy regex.json", 2, "spec.topics.exclude[0]"),
        ("validate impossible.json regex.json", 2, "regex.json, line"),
        ("validate deep.yaml", 2, "cannot be read as YAML"),
        ("validate aliases.yaml", 2, "too many values"),
        ("plan --snapshot good.json --policy impossible.json", 1, "orders"),
        ("plan --policy impossible.json", 1, "Secret login"),
    ] {
        let Outcome { stdout, stderr, .. } = lab.cli(&line.split(' ').collect::<Vec<_>>())?.exits_with(code)?;
        ensure!(stderr.contains(cause) && !stderr.contains('\x1b'), "`{line}` said: {stderr}");
        ensure!(stdout.is_empty() || line.starts_with("validate"), "`{line}` printed a result: {stdout}");
    }
    Ok(())
}

fn a_closed_pipe_is_no_failure(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", skewed_snapshot("orders", 4, 30).to_string())?;
    for line in ["crds", "completions zsh", "plan --snapshot snapshot.json -o reassignment"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = evenkeel()?;
        command.current_dir(lab.path("")?).args(line.split(' ')).stdin(Stdio::null());
        let status = command.stdout(writer.try_clone()?).stderr(writer).status()?;
        ensure!(status.success(), "`{line}` ended with {status}");
    }
    Ok(())
}

fn every_example_is_valid(lab: &Lab) -> Result<()> {
    let mut arguments = vec!["validate".into()];
    for entry in std::fs::read_dir(repository().join("examples"))? {
        arguments.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|end| end == "yaml")));
    }
    let verdicts = lab.cli(&arguments)?.success()?;
    ensure!(verdicts.contains("minimal.yaml: BalancePolicy"), "{verdicts}");
    Ok(())
}

fn it_serves_as_a_kubectl_plugin(lab: &Lab) -> Result<()> {
    std::os::unix::fs::symlink(binary()?, lab.path("kubectl-evenkeel")?)?;
    let mut kubectl = Command::new(evenkeel_e2e::paths::program("kubectl")?);
    kubectl.env("PATH", lab.path("")?).env("KUBECONFIG", "/dev/null");
    let help = run(kubectl.args(["evenkeel", "drain", "--help"]))?.success()?;
    ensure!(help.contains("Usage: kubectl evenkeel drain"), "{help}");
    Ok(())
}
