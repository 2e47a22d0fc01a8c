//! The container image, built and run without Docker.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::chart::{self, documents};
use evenkeel_e2e::paths::{self, repository};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{Process, run};
use evenkeel_e2e::{http, ports, product};

use super::packages::build_as_the_dockerfile_does;
use super::{items, read, text};
use crate::rebalance::Rebalance;

const USER: u32 = 65532;
const POD_FILES: &str = "var/run/secrets/kubernetes.io/serviceaccount";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_release_is_on_debian_13_for_amd64_and_arm64),
        scenario!(the_operator_rebalances_from_the_images_files_read_only_and_not_as_root).slow(),
    ]
}

/// The images that the Dockerfile builds in and ships on.
fn bases() -> Result<[String; 2]> {
    let dockerfile = read("Dockerfile")?;
    let names = dockerfile.lines().filter_map(|line| line.strip_prefix("FROM ")?.split(' ').next());
    names.map(str::to_owned).collect::<Vec<_>>().try_into().ok().context("the Dockerfile has not two stages")
}

fn the_release_is_on_debian_13_for_amd64_and_arm64(_: &Lab) -> Result<()> {
    let [build, base] = bases()?;
    ensure!(build.ends_with("-trixie") && base.contains("-debian13:"), "the stages are {build} and {base}");
    let jobs = &documents(&read(".github/workflows/release.yaml")?)?[0]["jobs"];
    let builds = items(&jobs["build"]["strategy"]["matrix"]["include"]);
    for arch in ["amd64", "arm64"] {
        let build = builds.iter().find(|it| it["arch"] == arch).with_context(|| format!("nothing builds {arch}"))?;
        ensure!(text(&build["runner"])?.ends_with("-arm") == (arch == "arm64"), "{build} is on the wrong runner");
    }
    ensure!(jobs["release"]["needs"] == "build", "the release does not wait for the builds");
    Ok(())
}

/// Has buildah run the Dockerfile's last stage, and returns the image's files and its configuration. No registry is
/// asked: the base is made of Debian's packages, and the first stage is a folder with the binary and Kerberos.
fn build_image(lab: &Lab) -> Result<(PathBuf, Value)> {
    let binary = match std::env::var_os("EVENKEEL_BINARY") {
        Some(_) => product::binary()?,
        None => build_as_the_dockerfile_does()?,
    };
    let (stage, files, storage) = (lab.path("stage")?, lab.path("files")?, lab.path("storage")?);
    run(Command::new("cp").arg("-a").arg(paths::fetch(&["build-stage"])?).arg(&stage))?.success()?;
    fs::create_dir_all(stage.join("source/target/release"))?;
    fs::copy(binary, stage.join("source/target/release/evenkeel"))?;
    let buildah = |arguments: &[&str]| {
        let mut command = Command::new("buildah");
        command.arg("--root").arg(storage.join("root")).arg("--runroot").arg(storage.join("run"));
        command.arg("--storage-driver=vfs").env("BUILDAH_ISOLATION", "chroot").current_dir(repository());
        run(command.args(arguments))
    };
    let [_, base] = bases()?;
    buildah(&["from", "--name=base", "scratch"])?.success()?;
    buildah(&["copy", "base", &paths::fetch(&["base"])?.display().to_string(), "/"])?.success()?;
    buildah(&["commit", "base", &base])?.success()?;
    let (context, output) = (format!("--build-context=build={}", stage.display()), files.display());
    buildah(&["build", "--pull-never", "--tag=evenkeel", &context, &format!("--output={output}"), "."])?.success()?;
    // buildah makes the folder itself private, which a container's root is not.
    fs::set_permissions(&files, fs::Permissions::from_mode(0o755))?;
    let mut image = buildah(&["inspect", "--type=image", "evenkeel"])?.json()?;
    Ok((files, image["OCIv1"]["config"].take()))
}

/// Like a container of the chart: only these files, none writable, no capabilities and no environment.
fn container(files: &Path) -> Result<Command> {
    ["proc", "dev"].iter().try_for_each(|folder| fs::create_dir_all(files.join(folder)))?;
    let mut command = Command::new("bwrap");
    // Root would own the files under any id that it took in a user namespace.
    if fs::metadata(files)?.uid() == 0 {
        command.uid(USER).gid(USER);
    }
    command.env_clear().current_dir("/").arg("--ro-bind").arg(files).arg("/");
    command.args(["--ro-bind", "/proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev", "--cap-drop", "ALL"]);
    command.args(["--unshare-user", "--uid", &USER.to_string(), "--gid", &USER.to_string()]);
    Ok(command)
}

/// Asks the kernel about the program that this `bwrap` has started.
fn check_confined(bwrap: &Process) -> Result<()> {
    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", bwrap.id()))?;
    let about = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", child.trim()));
    let (ids, mounts) = (about("uid_map")?, about("mounts")?);
    let ids: Vec<_> = ids.split_whitespace().collect();
    ensure!(ids[0] == USER.to_string() && ids[1] != "0", "its user is mapped as {ids:?}");
    let is_read_only_root =
        |line: &str| matches!(line.split([' ', ',']).collect::<Vec<_>>()[..], [_, "/", _, "ro", ..]);
    ensure!(mounts.lines().any(is_read_only_root), "its root can be written:\n{mounts}");
    Ok(())
}

fn the_operator_rebalances_from_the_images_files_read_only_and_not_as_root(lab: &Lab) -> Result<()> {
    let (files, config) = build_image(lab)?;
    ensure!(config["User"] == format!("{USER}:{USER}"), "the image runs as {}", config["User"]);
    let entrypoint: Vec<String> = serde_json::from_value(config["Entrypoint"].clone())?;
    // The loader fails here if Kerberos lacks a library of its own.
    run(container(&files)?.args(["--setenv", "LD_PRELOAD", "libgssapi_krb5.so.2"]).args(&entrypoint).arg("--version"))
        .and_then(|loaded| if loaded.stderr.is_empty() { loaded.success() } else { bail!("{}", loaded.stderr) })?;
    let rebalance = Rebalance::prepare(lab, &[2 * MIB; 12])?;
    let (stage, namespace) = (&rebalance.stage, &rebalance.stage.namespace);
    let deployment = chart::grant_rights(namespace, &json!({}))?;
    let pod = &deployment["spec"]["template"]["spec"];
    ensure!(pod["securityContext"]["runAsUser"] == USER, "the chart runs it as another user: {pod}");
    namespace.write_pod_files(text(&pod["serviceAccountName"])?, &files.join(POD_FILES))?;

    let (mut command, api, address) = (container(&files)?, namespace.kubernetes().address(), ports::free_address()?);
    chart::act_as_pod(command.args(entrypoint), &deployment, "evenkeel-0")?;
    command.arg(format!("--listen={address}"));
    command.env("KUBERNETES_SERVICE_HOST", api.ip().to_string()).env("KUBERNETES_SERVICE_PORT", api.port().to_string());
    let mut operator = Process::start(&format!("{}-operator-in-image", namespace.name()), &mut command)?;
    let mut probe = |name: &str| {
        operator.check_alive()?;
        http::get(&format!("http://{address}{}", text(&pod["containers"][0][name]["httpGet"]["path"])?))
    };
    wait_until("the pod is ready", || probe("readinessProbe"))?;

    stage.settle_metrics()?;
    stage.apply_policy(json!({}))?;
    wait_until("broker 3 gets replicas", || {
        probe("livenessProbe")?;
        ensure!(stage.admin().metadata()?.replicas_on(3) > 0);
        Ok(())
    })?;
    rebalance.finish(&Throttles::new())?;
    probe("livenessProbe")?;
    check_confined(&operator)
}
