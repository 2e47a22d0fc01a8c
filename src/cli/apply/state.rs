//! The state file of `evenkeel apply`: the journal and the latest plan of one Kafka cluster.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::resume::CopyLimits;
use crate::{
    engine::ports::{Claim, Store, StoreError},
    import::{
        InputError,
        text::{self, Text},
    },
    lock::locked,
    model::{
        fingerprint::Fingerprint,
        ids::{ClusterId, PlanName, TopicName},
        journal::Journal,
        plan::Plan,
        progress::{Asked, Origin, Phase, PlanAction, PlanRecord, PlanStatus},
        snapshot::Snapshot,
    },
};

/// Version 1 differs only in having no `fingerprint` and no `agreedLimits`, and in its journal, which has a version of its own.
const STATE_VERSION: u32 = 2;

/// The plan and the journal stay in their stored form, so a save does not encode a large plan again.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    version: u32,
    cluster_id: ClusterId,
    fingerprint: Option<Fingerprint>,
    journal: Option<Arc<RawValue>>,
    /// Oldest first.
    plans: Vec<StoredPlan>,
    /// For the latest plan.
    agreed_limits: Option<CopyLimits>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredPlan {
    record: PlanRecord,
    plan: Arc<RawValue>,
}

impl State {
    /// Looks at the version first, so that a newer file is refused and never misread.
    fn parse(text: &Text) -> Result<Self, InputError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| text.error(format!("it is damaged, or not a state file of `evenkeel apply`: {error}"));
        let version = serde_json::from_str::<Versioned>(&text.body).map_err(damaged)?.version;
        if version > STATE_VERSION {
            return Err(text.error(format!("it has version {version}, which needs a newer release of Evenkeel")));
        }
        let state: Self = serde_json::from_str(&text.body).map_err(damaged)?;
        state.journal().map_err(|error| text.error(error.to_string()))?;
        state.plans.iter().try_for_each(|stored| stored.plan().map(drop)).map_err(damaged)?;
        Ok(Self { version: STATE_VERSION, ..state })
    }

    /// For a cluster that has this file's id.
    fn is_of(&self, snapshot: &Snapshot) -> bool {
        let by_journal = || Fingerprint::judge_journal(&self.journal().ok()??, snapshot);
        self.fingerprint.as_ref().map(|it| it.matches(snapshot)).or_else(by_journal).unwrap_or(true)
    }

    fn journal(&self) -> Result<Option<Journal>, StoreError> {
        let parsed = self.journal.as_ref().map(|json| Journal::parse(json.get()));
        parsed.transpose().map_err(|error| StoreError::Unreadable(error.to_string()))
    }
}

impl StoredPlan {
    fn plan(&self) -> serde_json::Result<Plan> {
        serde_json::from_str(self.plan.get())
    }
}

/// One file for each cluster, whatever the working folder, so that a second run always finds the first one's.
pub fn default_path(snapshot: &Snapshot) -> Option<PathBuf> {
    let state_home = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = state_home.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    let name = snapshot.cluster_id.as_ref()?.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let numbers = std::iter::once(String::new()).chain((2..).map(|number| format!(".{number}")));
    let mut paths = numbers.map(|number| folder.join("evenkeel").join(format!("cluster-{name}{number}.json")));
    // One that cannot be read is taken, so that opening it says why.
    paths.find(|path| {
        text::read(path, text::LARGE).and_then(|text| State::parse(&text)).map_or(true, |it| it.is_of(snapshot))
    })
}

/// Takes no lock: a save replaces the file in one step, so it may be read while `apply` runs.
pub fn latest_plan(path: &Path) -> Result<(Plan, PlanRecord), InputError> {
    let text = text::read(path, text::LARGE)?;
    let stored = State::parse(&text)?.plans.pop().ok_or_else(|| text.error("it holds no plan"))?;
    Ok((stored.plan().map_err(|error| text.error(error.to_string()))?, stored.record))
}

/// The same for its journal. A file that does not exist has none.
pub fn peek_at_journal(path: &Path) -> Result<Option<Journal>, InputError> {
    if fs::metadata(path).map_or(true, |file| file.len() == 0) {
        return Ok(None);
    }
    let text = text::read(path, text::LARGE)?;
    State::parse(&text)?.journal().map_err(|error| text.error(error.to_string()))
}

/// Whether an `apply` is running on this file now.
pub fn is_in_use(state: &Path) -> bool {
    let lock = File::open(fs::canonicalize(state).unwrap_or_else(|_| state.to_owned()).with_added_extension("lock"));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The file whose existence asks the run that holds the lock to cancel its plan.
pub fn cancel_request(state: &Path) -> PathBuf {
    state.with_added_extension("cancel")
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another `evenkeel apply` is using {0}")]
    InUse(PathBuf),
    #[error(transparent)]
    Unusable(#[from] InputError),
}

pub struct StateFile {
    path: PathBuf,
    state: Mutex<State>,
    /// The system lets go of it when the process ends, however it ends.
    _lock: File,
}

impl StateFile {
    /// The file itself is first written when there is something to keep.
    pub fn open(path: &Path, cluster: &ClusterId) -> Result<Self, OpenError> {
        let unusable = |message| InputError { file: path.display().to_string(), line: None, column: None, message };
        let cannot = |error: io::Error| unusable(format!("the state cannot be kept here: {error}"));
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(cannot)?;
        if path.exists() && !path.is_file() {
            return Err(unusable("the state needs a plain file".to_owned()).into());
        }
        path.parent().map(fs::create_dir_all).transpose().map_err(cannot)?;
        // The state's own file is replaced by each save, so it cannot carry the lock.
        let lock = File::options().create(true).append(true).open(path.with_added_extension("lock")).map_err(cannot)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.clone()),
            TryLockError::Error(error) => cannot(error).into(),
        })?;
        // It was meant for a run that has ended.
        let _ = fs::remove_file(cancel_request(&path));
        // `mktemp` and `touch` leave an empty file. No save ever does.
        let state = match fs::metadata(&path).map(|file| file.len()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(cannot(error).into()),
            Ok(1..) => State::parse(&text::read(&path, text::LARGE)?)?,
            _ => State {
                version: STATE_VERSION,
                cluster_id: cluster.clone(),
                fingerprint: None,
                journal: None,
                plans: Vec::new(),
                agreed_limits: None,
            },
        };
        if state.cluster_id != *cluster {
            let theirs = &state.cluster_id;
            return Err(unusable(format!("it belongs to the Kafka cluster {theirs}, and this one is {cluster}")).into());
        }
        Ok(Self { path, state: Mutex::new(state), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn latest(&self) -> Option<PlanRecord> {
        self.state().plans.last().map(|stored| stored.record.clone())
    }

    pub fn has_journal(&self) -> bool {
        self.state().journal.is_some()
    }

    pub fn topics_with_lowered_min_isr(&self) -> Result<Vec<TopicName>, StoreError> {
        Ok(self.state().journal()?.into_iter().flat_map(|it| it.changes.min_isr).map(|change| change.topic).collect())
    }

    /// Empty before the first run.
    pub fn journal(&self) -> Result<Journal, StoreError> {
        Ok(self.state().journal()?.unwrap_or_default())
    }

    pub fn agreed_limits(&self) -> Option<CopyLimits> {
        self.state().agreed_limits.clone()
    }

    pub fn agree_to(&self, limits: CopyLimits) -> Result<(), StoreError> {
        self.change(|state| state.agreed_limits = Some(limits))
    }

    pub fn ask_for(&self, action: PlanAction, name: &PlanName) -> Result<(), StoreError> {
        self.change_record(name, |record| *record.asked.flag(action) = true)
    }

    /// Takes back whatever the next run would start. A plan that has run stays, so that it can be rolled back.
    pub fn withdraw_all(&self) -> Result<(), StoreError> {
        self.change(|state| {
            state.plans.retain(|stored| stored.record.status.phase != Phase::Waiting);
            state.plans.iter_mut().for_each(|stored| stored.record.asked.rollback = false);
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn change_record(&self, name: &PlanName, edit: impl FnOnce(&mut PlanRecord)) -> Result<(), StoreError> {
        self.change(|state| {
            state.plans.iter_mut().map(|stored| &mut stored.record).find(|record| record.name == *name).map(edit)
        })
    }

    /// Memory follows the disk, so what could not be saved is never acted on.
    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> Result<(), StoreError> {
        let mut state = self.state();
        let mut next = state.clone();
        edit(&mut next);
        self.write(&next).map_err(|error| self.unavailable(error))?;
        *state = next;
        Ok(())
    }

    /// After a crash or a power cut, the file is the old one or the new one, whole.
    fn write(&self, state: &State) -> io::Result<()> {
        let draft = self.path.with_added_extension("new");
        let mut out = BufWriter::new(File::create(&draft)?);
        serde_json::to_writer_pretty(&mut out, state)?;
        writeln!(out)?;
        out.into_inner()?.sync_all()?;
        fs::rename(&draft, &self.path)?;
        self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError::Unavailable(format!("cannot save {}: {cause}", self.path.display()))
    }

    fn check_cluster(&self, cluster: &ClusterId) -> Result<(), StoreError> {
        match &self.state().cluster_id {
            ours if ours == cluster => Ok(()),
            ours => Err(StoreError::Unreadable(format!("the address now leads to the cluster {cluster}, not {ours}"))),
        }
    }
}

impl Store for StateFile {
    fn actor(&self) -> &str {
        "evenkeel apply"
    }

    async fn key_of(&self, id: &ClusterId, snapshot: &Snapshot) -> Result<ClusterId, StoreError> {
        self.check_cluster(id)?;
        let mut state = self.state();
        if !state.is_of(snapshot) {
            return Err(StoreError::Unreadable(format!(
                "{} belongs to another Kafka cluster that also has the id {id}; name another file with --state",
                self.path.display()
            )));
        }
        // It is stored with the next change.
        state.fingerprint = Some(state.fingerprint.take().unwrap_or_default().renewed(snapshot));
        Ok(id.clone())
    }

    async fn claim(&self, cluster: &ClusterId) -> Result<Claim, StoreError> {
        self.check_cluster(cluster).map(|()| Claim::Held)
    }

    /// The lock lasts as long as the run.
    async fn release(&self) {}

    async fn load_journal(&self, cluster: &ClusterId) -> Result<Option<Journal>, StoreError> {
        self.check_cluster(cluster)?;
        self.state().journal()
    }

    async fn save_journal(&self, cluster: &ClusterId, journal: &Journal) -> Result<(), StoreError> {
        self.check_cluster(cluster)?;
        let json = to_raw_value(journal).map_err(|error| self.unavailable(error))?;
        self.change(|state| state.journal = Some(json.into()))
    }

    async fn plans(&self) -> Result<Vec<PlanRecord>, StoreError> {
        if let Some(record) = self.latest().filter(|_| fs::remove_file(cancel_request(&self.path)).is_ok()) {
            self.ask_for(PlanAction::Cancel, &record.name)?;
        }
        Ok(self.state().plans.iter().map(|stored| stored.record.clone()).collect())
    }

    async fn load_plan(&self, name: &PlanName) -> Result<Option<Plan>, StoreError> {
        Ok(self.state().plans.iter().find(|stored| stored.record.name == *name).and_then(|stored| stored.plan().ok()))
    }

    /// `apply` stores a plan only once the user has agreed to it. Plans that have ended make room for it.
    async fn create_plan(&self, plan: &Plan, origin: &Origin) -> Result<PlanRecord, StoreError> {
        let now = Timestamp::now();
        let record = PlanRecord {
            name: now.strftime("apply-%Y%m%d-%H%M%S-%6f").to_string().into(),
            kind: plan.kind,
            created_at: now,
            origin: origin.clone(),
            asked: Asked { approve: true, ..Asked::default() },
            status: PlanStatus::default(),
        };
        let plan = to_raw_value(plan).map_err(|error| self.unavailable(error))?.into();
        self.change(|state| {
            state.plans.retain(|stored| !stored.record.status.phase.has_ended());
            state.plans.push(StoredPlan { record: record.clone(), plan });
        })?;
        Ok(record)
    }

    async fn save_status(&self, name: &PlanName, status: &PlanStatus) -> Result<(), StoreError> {
        self.change_record(name, |record| record.status = status.clone())
    }

    async fn withdraw(&self, name: &PlanName, action: PlanAction) -> Result<(), StoreError> {
        self.change_record(name, |record| *record.asked.flag(action) = false)
    }

    async fn remove_plan(&self, name: &PlanName) -> Result<(), StoreError> {
        self.change(|state| state.plans.retain(|stored| stored.record.name != *name))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::model::ids::BrokerId;
    use crate::model::plan::Kind;

    fn with_plan(path: &Path) -> (StateFile, PlanRecord) {
        let plan = Plan::new(Kind::Balance, Vec::new(), Default::default());
        let store = StateFile::open(path, &"one".into()).unwrap();
        let record = block_on(store.create_plan(&plan, &Origin::default())).unwrap();
        (store, record)
    }

    fn refusal(path: &Path, cluster: &str) -> String {
        StateFile::open(path, &cluster.into()).err().unwrap().to_string()
    }

    #[test]
    fn the_next_run_finds_what_was_saved_but_not_while_the_first_runs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/state.json");
        let (store, record) = with_plan(&path);
        let running = PlanStatus { phase: Phase::Running, ..PlanStatus::default() };
        block_on(store.save_status(&record.name, &running)).unwrap();
        store.ask_for(PlanAction::Rollback, &record.name).unwrap();
        assert!(refusal(&path, "one").contains("another `evenkeel apply`"));
        drop(store);
        let found = StateFile::open(&path, &"one".into()).unwrap().latest().unwrap();
        assert!(found.asked.approve && found.asked.rollback && found.status == running);
    }

    /// The file was saved in mid-copy on real brokers. Never edit it: a new version gets a file of its own.
    #[test]
    fn a_file_of_version_1_opens_whole() {
        let state = State::parse(&Text::sample(include_str!("saved/state-1.json"))).unwrap();
        let (journal, stored) = (state.journal().unwrap().unwrap(), &state.plans[0]);
        assert_eq!((stored.record.status.phase, stored.plan().unwrap().moves.len()), (Phase::Running, 19));
        assert_eq!(journal.run.current().unwrap().plan, stored.record.name);
        assert_eq!((journal.moves.len(), journal.changes.rates.len(), journal.changes.lists.len()), (2, 4, 2));
    }

    /// Likewise saved in mid-copy, during a drain at 50 KiB/s.
    #[test]
    fn a_file_of_version_2_opens_whole() {
        let state = State::parse(&Text::sample(include_str!("saved/state-2.json"))).unwrap();
        let (journal, stored) = (state.journal().unwrap().unwrap(), &state.plans[0]);
        assert_eq!((stored.record.status.phase, stored.plan().unwrap().moves.len()), (Phase::Running, 4));
        assert_eq!(journal.run.current().unwrap().plan, stored.record.name);
        assert_eq!((journal.moves.len(), journal.changes.rates.len(), journal.changes.lists.len()), (4, 6, 2));
        assert_eq!(state.agreed_limits.unwrap().to_string(), "a throttle of 50.0 KiB/s");
    }

    #[test]
    fn a_file_of_version_1_is_saved_as_version_2_and_keeps_its_rules_and_brokers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.json");
        fs::write(&path, include_str!("saved/state-1.json")).unwrap();
        let open = || StateFile::open(&path, &"ABn0bQzn51F79G0M5-dReg".into()).unwrap();
        let (before, limits) = (open().latest(), CopyLimits::of(&Default::default()));
        assert_eq!(open().agreed_limits(), None);
        open().agree_to(limits.clone()).unwrap();
        assert!(fs::read_to_string(&path).unwrap().starts_with("{\n  \"version\": 2,"));
        let store = open();
        assert_eq!((store.latest(), store.agreed_limits()), (before, Some(limits)));
        assert_eq!(
            store.journal().unwrap().memory.known.into_keys().collect::<std::collections::BTreeSet<_>>(),
            [0, 1, 2, 3].map(BrokerId).into()
        );
    }

    #[test]
    fn a_foreign_newer_or_damaged_file_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.json");
        drop(with_plan(&path));
        assert!(refusal(&path, "two").contains("belongs to the Kafka cluster one"));
        let good = fs::read_to_string(&path).unwrap();
        for (content, cause) in [
            (&*good.replace("\"version\": 2", "\"version\": 3"), "newer release"),
            (&*good.replace("\"journal\": null", "\"journal\": {\"version\": 99}"), "newer release"),
            (&good[..good.len() / 2], "damaged"),
            ("kind: BalancePolicy", "not a state file"),
        ] {
            fs::write(&path, content).unwrap();
            assert!(refusal(&path, "one").contains(cause), "{content}");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }

    #[test]
    fn what_could_not_be_saved_is_not_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let (store, record) = with_plan(&folder.path().join("state.json"));
        fs::create_dir(folder.path().join("state.json.new")).unwrap();
        assert!(store.ask_for(PlanAction::Rollback, &record.name).is_err());
        assert_eq!(store.latest(), Some(record));
    }
}
