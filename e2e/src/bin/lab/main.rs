//! The lab outside the tests: the demo, and a lab to work in by hand.

mod demo;

use anyhow::Result;
use clap::Parser;
use evenkeel_e2e::kafka::DEFAULT_VERSION;
use evenkeel_e2e::{BrokerId, KafkaSpec, Lab, Quorum, Stage, json, paths, product};

#[derive(Parser)]
#[command(name = "lab", about = "Runs real Kafka, Prometheus and a Kubernetes API server on loopback")]
enum Command {
    /// Shows Evenkeel balancing a skewed cluster under traffic
    Demo {
        /// Leave everything running until Ctrl-C, and print how to use it
        #[arg(long)]
        keep: bool,
    },
    /// Starts an empty lab with no operator, and holds it until Ctrl-C
    Up {
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(BrokerId).range(1..=12))]
        brokers: BrokerId,
        #[arg(long, default_value = DEFAULT_VERSION)]
        kafka_version: String,
        /// Use ZooKeeper, which needs a Kafka before 4.0
        #[arg(long)]
        zookeeper: bool,
    },
}

fn main() -> Result<()> {
    let lab = Lab::default();
    let outcome = match Command::parse() {
        Command::Demo { keep } => demo::run(&lab, keep),
        Command::Up { brokers, kafka_version, zookeeper } => {
            let quorum = if zookeeper { Quorum::ZooKeeper } else { Quorum::Dedicated };
            let spec = KafkaSpec::new(brokers).version(&kafka_version).quorum(quorum);
            lab.stage_on(spec).and_then(|stage| hold(&lab, &stage))
        }
    };
    outcome.inspect_err(|_| eprintln!("{}", lab.diagnosis()))
}

/// Prints how to use the lab, and never returns. Ctrl-C ends this process, and with it all that it started.
fn hold(lab: &Lab, stage: &Stage) -> Result<()> {
    let manifest = stage.policy_manifest(evenkeel_e2e::stage::POLICY, json!({}));
    let policy = lab.file("policy.yaml", serde_yaml::to_string(&manifest)?)?;
    // Links to just these programs, so that the rest of the cache does not shadow the user's own.
    let bin = lab.path("bin")?;
    std::fs::create_dir(&bin)?;
    std::os::unix::fs::symlink(product::binary()?, bin.join("evenkeel"))?;
    for program in ["kubectl", "helm"] {
        std::os::unix::fs::symlink(paths::program(program)?, bin.join(program))?;
    }
    println!("\nThe lab is up until you press Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG={} PATH={}:$PATH", stage.namespace.kubeconfig()?.display(), bin.display());
    println!("  kubectl get balancepolicies,rebalanceplans");
    println!("  evenkeel plan --bootstrap-server {}", stage.kafka.address(0)?);
    println!("  evenkeel plan --policy {}", policy.display());
    println!("\nPrometheus is at {}, and the logs are in {}", stage.prometheus.url(), paths::logs()?.display());
    loop {
        std::thread::park();
    }
}
