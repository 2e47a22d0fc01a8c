//! Running Kafka's classes, with a JVM that is tuned to start quickly and idle cheaply.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::exporter::{Exporter, REPORTER};
use super::spec::KafkaSpec;
use crate::paths;

const OPTIONS: &[&str] = &[
    "-Xms128m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
];

pub(super) struct Java {
    class_path: OsString,
    /// Classes that are already parsed and verified, kept beside the jars that they came from.
    pub(super) archive: PathBuf,
    pub(super) options: Vec<String>,
    pub(super) environment: &'static [(&'static str, &'static str)],
}

impl Java {
    pub(super) fn fetch(spec: &KafkaSpec) -> Result<Self> {
        let kafka = paths::fetch(&["kafka", &spec.version])?;
        // The archive serves only a class path that begins as the one it was made with.
        let mut jars = jars_in(&kafka)?;
        let reporter = (spec.exporter == Exporter::StrimziReporter).then_some(REPORTER);
        for coordinates in spec.jars.iter().map(String::as_str).chain(reporter) {
            jars.extend(jars_in(&paths::fetch(&["jars", coordinates])?)?);
        }
        Self::new(spec, &kafka, jars)
    }

    /// With these jars, of which the broker's own are in `folder`.
    pub(super) fn new(spec: &KafkaSpec, folder: &Path, jars: Vec<PathBuf>) -> Result<Self> {
        let archive = folder.join("classes.jsa");
        let options = archive.exists().then(|| format!("-XX:SharedArchiveFile={}", archive.display()));
        Ok(Self {
            class_path: std::env::join_paths(jars)?,
            archive,
            options: options.into_iter().chain(spec.java_options.clone()).collect(),
            environment: &[],
        })
    }

    /// The caller adds any further options, then the class and its arguments.
    pub(super) fn command(&self) -> Result<Command> {
        let mut command = Command::new(paths::program("java")?);
        command
            .args(OPTIONS)
            .args(&self.options)
            .env("CLASSPATH", &self.class_path)
            .envs(self.environment.iter().copied());
        // The jar for tiered storage writes a log below the working directory.
        command.current_dir(paths::logs()?);
        Ok(command)
    }
}

pub(super) fn jars_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut jars: Vec<_> = files.filter(|file| file.extension().is_some_and(|it| it == "jar")).collect();
    jars.sort();
    Ok(jars)
}
