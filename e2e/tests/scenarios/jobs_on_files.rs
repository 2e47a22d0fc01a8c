//! One job at a time, what-ifs and views of an incident, on files alone. No server runs.

use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::resource;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_job_makes_its_own_moves_and_no_others),
        scenario!(a_what_if_is_priced_and_can_never_be_applied),
        scenario!(an_incident_on_60_brokers_reads_in_80_columns),
        scenario!(values_mean_what_people_mean_or_are_refused_with_the_cause),
        scenario!(a_rule_means_what_it_names_and_one_that_matches_nothing_is_a_warning),
        scenario!(what_a_job_would_lose_or_leave_out_is_said),
        scenario!(an_import_names_what_its_files_leave_out),
    ]
}

const GIB: u64 = 1024 * MIB;

/// Brokers of 1,000 GiB in three racks, of which the last three are empty. `clicks` has two replicas, the others three.
fn cluster(brokers: u64) -> Value {
    let topic = |name: &str, replicas: u64, salt: u64| {
        let partition = |index: u64| {
            let size = ((index + salt) * 7919 % 31 + 10) * GIB;
            let replicas: Vec<_> = (0..replicas).map(|next| (index + next) % (brokers - 3)).collect();
            json!({"partition": index, "replicas": replicas, "sizeBytes": size, "bytesInPerSec": size / 90_000, "bytesOutPerSec": size / 40_000})
        };
        json!({"name": name, "minIsr": 2, "partitions": (0..2 * (brokers - 3)).map(partition).collect::<Value>()})
    };
    let broker = |id: u64| json!({"id": id, "rack": format!("us-east-1{}", ["a", "b", "c"][id as usize % 3]), "capacity": {"diskBytes": 1000 * GIB}});
    let topics = [topic("audit-logs", 3, 1), topic("clicks", 2, 2), topic("logs", 3, 3)];
    json!({"version": 1, "brokers": (0..brokers).map(broker).collect::<Value>(), "topics": topics})
}

fn on_snapshot(lab: &Lab, command: &str) -> Result<Outcome> {
    lab.cli(&Vec::from_iter(command.split(' ').chain(["--snapshot", "snapshot.json"])))
}

fn moves(lab: &Lab, flags: &str) -> Result<Vec<Value>> {
    Ok(on_snapshot(lab, &format!("plan -o json {flags}"))?.json()?["moves"].as_array().context("no moves")?.clone())
}

fn has(list: &Value, broker: u64) -> bool {
    list.as_array().is_some_and(|list| list.contains(&json!(broker)))
}

fn write_policy(lab: &Lab, mut spec: Value) -> Result<()> {
    spec["kafka"] = json!({"bootstrapServers": ["127.0.0.1:1"]});
    lab.file("policy.json", format!("{:#}", resource("BalancePolicy", "prod", spec))).map(drop)
}

fn a_job_makes_its_own_moves_and_no_others(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", cluster(9).to_string())?;
    let only = |flags: &str, count: usize, is_its: &dyn Fn(&Value) -> bool| {
        let moves = moves(lab, flags)?;
        ensure!(moves.len() == count && moves.iter().all(is_its), "{flags}: {}", json!(moves));
        Ok(())
    };
    only("--demote 0", 6, &|it| it["from"][0] == 0 && it["bytes"] == 0 && it["serves"] == "demote")?;
    only("--drain 1", 16, &|it| has(&it["from"], 1) && !has(&it["to"], 1))?;
    only("--drain 1 --topic clicks", 4, &|it| it["topic"] == "clicks")?;
    only("--replication-factor 3 --topic clicks", 12, &|it| it["topic"] == "clicks" && it["to"][2].is_u64())?;
    let spread = moves(lab, "--topic logs")?;
    ensure!(!spread.is_empty() && spread.iter().all(|it| it["topic"] == "logs"));
    let all = moves(lab, "--demote 0 --balance")?;
    ensure!(all.iter().any(|it| it["bytes"] != 0) && all.iter().all(|it| it["serves"] != "demote" || it["bytes"] == 0));

    lab.file(
        "own.json",
        json!({"version": 1, "partitions": [{"topic": "logs", "partition": 0, "replicas": [6, 1, 2]}]}).to_string(),
    )?;
    only("--reassignment own.json", 1, &|it| it["to"] == json!([6, 1, 2]) && it["bytes"] != 0)?;
    ensure!(moves(lab, "--reassignment own.json --balance")?.len() > 1);

    for (flags, code) in
        [("--drain 33", 2), ("--topic log", 2), ("--throttle 50", 2), ("--replication-factor 30 --topic logs", 1)]
    {
        on_snapshot(lab, &format!("plan {flags}"))?.exits_with(code).context(flags)?;
    }
    let short = on_snapshot(lab, "plan --check --summary")?.exits_with(3)?.stdout;
    ensure!(!short.contains("logs-") && short.contains("To copy"), "{short}");
    on_snapshot(lab, "plan --check --demote 8")?.success().map(drop)
}

fn a_what_if_is_priced_and_can_never_be_applied(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", cluster(9).to_string())?;
    ensure!(moves(lab, "--add-brokers us-east-1a=2")?.iter().any(|it| has(&it["to"], 10)));
    let rebuilt = moves(lab, "--lose 1")?;
    ensure!(rebuilt.len() == 16 && rebuilt.iter().all(|it| it["serves"] == "repair"), "{}", json!(rebuilt));
    let without_a_rack = on_snapshot(lab, "plan --lose us-east-1b -o json")?.json()?;
    ensure!(
        without_a_rack["problems"].to_string().contains("under min ISR: clicks-0"),
        "{}",
        without_a_rack["problems"]
    );
    let [now, grown] = ["plan -o json", "plan -o json --grow 100%"].map(|command| on_snapshot(lab, command)?.json());
    let (now, grown) = (now?, grown?);
    let fill = |plan: &Value| plan["disks"][0]["percent"].as_i64().unwrap_or_default();
    ensure!(fill(&now) > 10 && (fill(&grown) - 2 * fill(&now)).abs() <= 1, "{} {}", now["disks"], grown["disks"]);

    lab.file("grown.json", grown.to_string())?;
    let refusal =
        lab.cli(&["apply", "--yes", "--plan", "grown.json", "--bootstrap-server", "127.0.0.1:1"])?.exits_with(2)?;
    ensure!(refusal.stderr.contains("can never be applied"), "{}", refusal.stderr);
    on_snapshot(lab, "plan --lose 1 -o reassignment")?.exits_with(2)?;
    on_snapshot(lab, "plan --lose us-east-1x")?.exits_with(2).map(drop)
}

fn an_incident_on_60_brokers_reads_in_80_columns(lab: &Lab) -> Result<()> {
    let mut snapshot = cluster(60);
    snapshot["brokers"][4]["down"] = json!(true);
    snapshot["brokers"][0]["capacity"]["diskBytes"] = json!(400 * GIB);
    let dirs = [
        json!({"path": "/var/lib/kafka/a", "totalBytes": 1000 * GIB, "usableBytes": 900 * GIB}),
        json!({"path": "/var/lib/kafka/b", "volume": 1, "failed": true}),
    ];
    snapshot["brokers"][58]["logDirs"] = json!(dirs);
    for partition in
        snapshot["topics"].as_array_mut().into_iter().flatten().flat_map(|it| it["partitions"].as_array_mut()).flatten()
    {
        let isr: Vec<_> =
            partition["replicas"].as_array().into_iter().flatten().filter(|&id| id != 4).cloned().collect();
        (partition["leader"], partition["isr"]) = (isr[0].clone(), json!(isr));
    }
    let path = lab.file("snapshot.json", snapshot.to_string())?;
    let shows = |command: &str, words: &[&str]| {
        let shown = run(evenkeel()?.args(command.split(' ')).arg("--snapshot").arg(&path).env("COLUMNS", "80"))?.stdout;
        ensure!(shown.lines().all(|line| line.chars().count() <= 80), "{command} is too wide:\n{shown}");
        let flat = shown.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(words.iter().all(|words| flat.contains(words)), "{command} lacks one of {words:?}:\n{shown}");
        Ok(shown)
    };
    let top = shows("top", &["/var/lib/kafka/b on broker 58", "past the limit of 85%", "12/6", "0/6 down"])?;
    ensure!(top.starts_with("Problem: broker 4 is down"), "{top}");
    shows("top dirs", &["/var/lib/kafka/a", "10%", "failed"])?;
    shows("top topics --by networkOut", &["audit-logs", "out of sync"])?;
    shows("top partitions --broker 4", &["4,5*,6", "in sync: 5,6"])?;
    shows(
        "plan",
        &["broker 5 leads 12 and not 6", "now past its limit", "The cluster is not healthy: broker 4 is down"],
    )?;
    shows("explain broker 4", &["It is down", "leaves it as it is"])?;
    shows("explain broker 59", &["below", "It gains", "changes it"])?;
    shows("explain partition logs-4", &["Leader 5", "4 in us-east-1b"])?;
    shows("safe-to-stop 5", &["would be offline: clicks-4", "would be under min ISR: audit-logs-3"])?;
    on_snapshot(lab, "safe-to-stop 5")?.exits_with(1)?;
    on_snapshot(lab, "explain topic log")?.exits_with(2)?;
    let rows = on_snapshot(lab, "top --by leaders -o json")?.json()?;
    ensure!(rows["brokers"][0]["broker"] == 5 && rows["brokers"][0]["preferredLeaders"] == 6, "{}", rows["brokers"][0]);
    Ok(())
}

fn values_mean_what_people_mean_or_are_refused_with_the_cause(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", cluster(9).to_string())?;
    let seconds = |throttle: &str| {
        let execution =
            json!({"throttle": {"maxBytesPerSec": throttle}, "windows": [{"start": "22:00", "end": "6:00"}]});
        write_policy(lab, json!({"planTTL": "7d", "execution": execution}))?;
        anyhow::Ok(
            on_snapshot(lab, "plan --drain 1 -o json --policy policy.json")?.json()?["cost"]["expectedSeconds"].clone(),
        )
    };
    ensure!(
        seconds("20MiB")? == seconds("20Mi")?
            && seconds("20 MB/s")? == seconds("20M")?
            && seconds("20M")? != seconds("20Mi")?
    );

    for (spec, cause) in [
        (json!({"execution": {"throttle": {"maxBytesPerSec": 50}}}), "maxBytesPerSec: 50 has no unit"),
        (json!({"brokers": {"capacity": {"classes": [{"diskBytes": "500"}]}}}), "diskBytes: 500 has no unit"),
        (json!({"selfHealing": null}), "spec.selfHealing: it is empty"),
        (json!({"execution": {"windows": [{"start": "10pm", "end": "06:00"}]}}), "start: must be a time of day"),
    ] {
        write_policy(lab, spec)?;
        let refused = lab.cli(&["validate", "policy.json", "-o", "json"])?.exits_with(2)?;
        ensure!(refused.stderr.contains(cause) && refused.stdout.contains(cause), "{cause}: {}", refused.stderr);
    }
    Ok(())
}

fn a_rule_means_what_it_names_and_one_that_matches_nothing_is_a_warning(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", cluster(9).to_string())?;
    let placement = [
        json!({"topics": ["^audit-logs$"], "partitions": [3], "only": {"ids": [6, 7, 8]}}),
        json!({"topics": ["clicks"], "avoid": {"racks": ["us_east_1c"]}}),
    ];
    let topics = json!({
        "include": ["^clicks$"],
        "pinned": ["^legacy_"],
        "exclude": ["audit", "^tmp"],
        "replicationFactor": [{"topics": ["logs"], "replicas": 2}],
        "placement": placement,
    });
    write_policy(lab, json!({"topics": topics}))?;
    let plan = on_snapshot(lab, "plan -o json --policy policy.json")?.json()?;
    let of =
        |topic: &'static str| plan["moves"].as_array().into_iter().flatten().filter(move |it| it["topic"] == topic);
    ensure!(of("logs").count() == 12 && of("logs").all(|it| it["serves"] == "replicationFactor" && it["bytes"] == 0));
    let placed: Vec<_> = of("audit-logs").collect();
    ensure!(
        matches!(placed[..], [only] if only["partition"] == 3 && (6..9).all(|id| has(&only["to"], id))),
        "{placed:?}"
    );
    ensure!(of("clicks").count() > 0);
    let warnings = plan["warnings"].to_string();
    ensure!(
        ["matches ^legacy_", "matches ^tmp", "rack us_east_1c"].iter().all(|it| warnings.contains(it)),
        "{warnings}"
    );
    Ok(())
}

fn an_import_names_what_its_files_leave_out(lab: &Lab) -> Result<()> {
    let line = |index| format!("\tTopic: orders\tPartition: {index}\tLeader: 1\tReplicas: 1,4\tIsr: 1\n");
    lab.file("topics.txt", [1, 4].map(line).concat())?;
    let logs = |broker| json!({"broker": broker, "logDirs": [{"logDir": "/data", "partitions": [{"partition": "orders-1", "size": GIB}]}]});
    lab.file("sizes.txt", json!({"version": 1, "brokers": [logs(1), logs(3)]}).to_string())?;
    let read = lab.cli(&["snapshot", "--from", "topics.txt", "sizes.txt", "--broker", "1=a,3=b,4=c"])?;
    ensure!(
        read.stderr.contains("Partitions of orders are missing") && read.stderr.contains("orders-1 on broker 3"),
        "{}",
        read.stderr
    );
    ensure!(read.json()?["brokers"][2] == json!({"id": 4, "rack": "c", "down": true}));

    lab.file("kcat.json", json!({"brokers": [], "topics": []}).to_string())?;
    let refusal = lab.cli(&["snapshot", "--from", "kcat.json"])?.exits_with(2)?.stderr;
    ensure!(refusal.contains("kafka-topics --describe") && !refusal.contains("snapshot"), "{refusal}");
    Ok(())
}

fn what_a_job_would_lose_or_leave_out_is_said(lab: &Lab) -> Result<()> {
    let mut snapshot = cluster(9);
    let path = lab.file("snapshot.json", snapshot.to_string().replace("audit-logs", &"long-".repeat(10)))?;
    let narrow =
        run(evenkeel()?.args(["plan", "--drain=1", "--snapshot"]).arg(path).env("COLUMNS", "80"))?.success()?;
    ensure!(narrow.lines().all(|line| line.chars().count() <= 80), "{narrow}");
    for (flags, words) in [
        ("--lose 0,1", "with every replica of 2 partitions"),
        ("--drain 1 --topic clicks", "leaves these topics on a drained broker"),
    ] {
        let said = on_snapshot(lab, &format!("plan -o json {flags}"))?.stdout;
        ensure!(said.contains(words), "{said}");
    }

    snapshot["brokers"][2]["down"] = json!(true);
    lab.file("snapshot.json", snapshot.to_string())?;
    let own = json!({"version": 1, "partitions": [{"topic": "logs", "partition": 0, "replicas": [1, 2]}]});
    lab.file("own.json", own.to_string())?;
    let refusal = on_snapshot(lab, "plan --reassignment own.json")?.exits_with(2)?.stderr;
    ensure!(refusal.contains("fewer of its replicas would be up"), "{refusal}");

    write_policy(lab, json!({"notifications": [{"urlSecret": "https://hooks.example/hunter2"}]}))?;
    let refusal = lab.cli(&["validate", "policy.json"])?.exits_with(2)?.stderr;
    ensure!(refusal.contains("must name a Secret") && !refusal.contains("hunter2"), "{refusal}");
    Ok(())
}
