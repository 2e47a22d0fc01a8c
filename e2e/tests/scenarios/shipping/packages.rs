//! The ways to get the binary. Each of the slow ones is a release build.

use std::path::{Path, PathBuf};
use std::process::Command;

use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{check_at_rest, topic_on_three_brokers};

use super::read;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_crate_holds_its_sources_and_none_of_the_lab),
        scenario!(the_dockerfiles_build_needs_only_the_images_libraries).slow(),
        scenario!(cargo_install_from_git_and_from_the_crate_gives_a_working_binary).slow(),
    ]
}

/// The libraries that distroless's `cc` image has, and any machine that runs the release's archive.
const IMAGE_LIBRARIES: [&str; 6] = ["linux-vdso", "ld-linux", "libc.so", "libm.so", "libgcc_s.so", "libstdc++.so"];

/// Runs a shell command in the repository, with no limit on its time. The builds share their dependencies.
fn shell(script: &str, argument: &Path) -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).arg(argument).current_dir(repository());
    let status = command.env("CARGO_TARGET_DIR", repository().join("target")).status()?;
    ensure!(status.success(), "`{script}` ended with {status}");
    Ok(())
}

fn the_crate_holds_its_sources_and_none_of_the_lab(_: &Lab) -> Result<()> {
    let list = ["package", "--list", "--allow-dirty", "--offline", "--package", "evenkeel"];
    let files = run(Command::new(env!("CARGO")).args(list).current_dir(repository()))?.success()?;
    let sources = run(Command::new("find").args(["src", "-type", "f"]).current_dir(repository()))?.success()?;
    for wanted in sources.lines().chain(["Cargo.lock", "LICENSE", "README.md"]) {
        ensure!(files.lines().any(|file| file == wanted), "the crate lacks {wanted}");
    }
    ensure!(!files.lines().any(|file| file.starts_with("e2e/") || file.starts_with(".ci/")), "the crate has {files}");
    Ok(())
}

/// Runs the Dockerfile's own build command on this machine, and returns the binary.
pub fn build_as_the_dockerfile_does() -> Result<PathBuf> {
    let dockerfile = read("Dockerfile")?;
    shell(dockerfile.lines().find_map(|line| line.strip_prefix("RUN ")).context("it runs nothing")?, repository())?;
    Ok(repository().join("target/release/evenkeel"))
}

fn the_dockerfiles_build_needs_only_the_images_libraries(_: &Lab) -> Result<()> {
    let libraries = run(Command::new("ldd").arg(build_as_the_dockerfile_does()?))?.success()?;
    let lacking: Vec<_> =
        libraries.lines().filter(|line| !IMAGE_LIBRARIES.iter().any(|it| line.contains(it))).collect();
    ensure!(lacking.is_empty(), "the image lacks {lacking:?}");
    Ok(())
}

fn cargo_install_from_git_and_from_the_crate_gives_a_working_binary(lab: &Lab) -> Result<()> {
    let from_git = r#"cargo install --locked --root "$1" --git "file://$PWD" evenkeel"#;
    let from_crate = r#"cargo package --locked --no-verify --allow-dirty --package evenkeel --target-dir "$1"
        cd "$1" && tar -xzf package/evenkeel-*.crate && cargo install --locked --root "$1" --path evenkeel-*"#;
    let (git, archive) = (lab.path("git")?, lab.path("crate")?);
    for (install, root) in [(from_git, &git), (from_crate, &archive)] {
        // Cargo would take an earlier build in the shared folder for this one, and compile nothing.
        shell("cargo clean --release --package evenkeel", root)?;
        shell(install, root)?;
    }

    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    for (root, topic) in [(git, "orders"), (archive, "payments")] {
        topic_on_three_brokers(&kafka, &traffic, topic, &[64 * KIB; 12])?;
        let mut apply = Command::new(root.join("bin/evenkeel"));
        apply.current_dir(&root).args(["apply", "--yes", "--bootstrap-server", &kafka.bootstrap()]);
        run(&mut apply)?.success()?;
        wait_until("the cluster is balanced", || {
            check_at_rest(admin, &Default::default())?;
            Loads::measure(admin, &traffic.rates())?.check_within(evenkeel_e2e::loads::Goal::Replicas, 10)
        })?;
    }
    Ok(())
}
