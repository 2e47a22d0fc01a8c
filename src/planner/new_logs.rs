//! The log dirs of new replicas, for those who run a plan with Kafka's own tool.

use crate::{
    load::{demand::copy_size, finder::located, log_dirs::DirChooser},
    model::{
        ids::BrokerId,
        plan::{NewDirs, Plan},
        rules::Rules,
        snapshot::Snapshot,
    },
};

/// The dir for each new replica on a broker that has several. Our own executor chooses when a copy starts, by the same
/// rule; Kafka would choose the dir with the fewest logs, full or drained.
pub fn dirs_of_new_replicas(snapshot: &Snapshot, rules: &Rules, plan: &Plan) -> NewDirs {
    let (mut chooser, mut dirs) = (DirChooser::new(snapshot, rules), NewDirs::new());
    for (step, inside) in plan.moves.iter().filter_map(|step| Some((step, step.dirs.as_ref()?))) {
        chooser.promise(inside.broker, &inside.to, step.bytes);
    }
    for (step, (topic, partition)) in located(snapshot, &plan.moves).filter(|(step, _)| step.copies()) {
        let size = copy_size(topic, partition).unwrap_or_default();
        // Kafka's tool may move the new log afterwards, which fails while a dir of the broker has failed.
        let is_whole = |&id: &BrokerId| snapshot.broker(id).is_some_and(|it| it.log_dirs.iter().all(|dir| !dir.failed));
        for broker in step.gained().filter(is_whole) {
            let named = step.new_dirs.iter().find(|dir| dir.broker == broker).map(|dir| &dir.path);
            let Some(path) = named.or_else(|| Some(&chooser.best(broker, size)?.path)) else { continue };
            chooser.promise(broker, path, size);
            dirs.insert((step.id(), broker), path.clone());
        }
    }
    dirs
}
