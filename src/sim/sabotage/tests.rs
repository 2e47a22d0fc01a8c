//! Each runs seeds, with the faults that bring its bug out, until one that passes when nothing lies finds the right rule broken.

use super::Sabotage::{self, *};
use crate::sim::{
    judge::Rule,
    kafka::Acks,
    seeds::{
        self,
        Fault::{self, *},
    },
};

fn is_caught_by(sabotage: Sabotage, faults: &[Fault], rule: Rule) {
    let finds = |seed| {
        let violation =
            seeds::run(seed, sabotage, Some(faults), false).violations.into_iter().find(|it| it.rule == rule)?;
        seeds::run(seed, Sabotage::None, Some(faults), false).violations.is_empty().then_some((seed, violation))
    };
    let caught = (0..1000).find_map(finds);
    let (seed, violation) = caught.unwrap_or_else(|| panic!("no seed finds {rule:?} broken under {sabotage:?}"));
    println!("{sabotage:?} is caught by seed {seed}: {violation}");
}

macro_rules! caught {
    ($($test:ident: $sabotage:expr, $faults:expr => $rule:ident,)*) => {$(
        #[test]
        fn $test() {
            is_caught_by($sabotage, &$faults, Rule::$rule);
        }
    )*};
}

caught! {
    a_batch_started_during_a_hidden_fault: HideIsrFaults, [StuckReplica] => FaultsHoldBatches,
    two_replicas_gained_at_once: MergeSteps, [Drain] => OneReplicaAtATime,
    a_copy_submitted_before_a_true_read_back: FakeReadBack, [ChangeLag] => ThrottleFirst,
    a_write_that_the_journal_does_not_hold: DropJournalSaves, [] => IntentFirst,
    an_empty_override_left_behind: SwallowRestores, [] => ConfigsReturn,
    an_inherited_min_isr_left_as_an_override: PinMinIsr, [] => ConfigsReturn,
    a_submission_over_a_hidden_reassignment: HideReassignments, [TheirReassignment] => OnlyOurOwn,
    a_copy_onto_a_disk_with_no_room: InflateDisks, [Drain, FillDisk] => DiskLimit,
    a_write_without_the_lease: GrantEveryClaim, [] => OneActor,
    writes_refused_during_a_move: HideMinIsr(Acks::All), [] => NoWriteRefused,
    records_lost_at_the_end_of_a_move: HideMinIsr(Acks::One), [] => NoRecordLost,
    a_min_isr_lowered_too_far: LowerMinIsrToOne, [] => NoWeakerPromise,
    a_partition_that_ends_a_replica_short: ForgetDeadReplicas, [StuckReplica, Demote] => ReplicationFactor,
    a_rate_above_the_maximum: QuadrupleThrottle, [] => ThrottleValue,
    a_rate_that_starves_a_copy: StarveThrottle, [] => ThrottleValue,
    a_batch_started_past_a_default_gate: CalmDefaultGates, [BreachGate] => ClientGates,
    a_batch_started_past_a_blind_gate: CalmBlindGates, [LosePrometheus] => ClientGates,
    a_copy_past_the_days_budget: IgnoreBudget, [] => Budget,
    a_drain_that_borrows_anothers_urgency: MakeEveryDrainUrgent, [Drain, UrgentDrain] => Windows,
    a_repair_of_a_broker_that_is_in_sync: LoseUnreachableBrokers, [LoseBroker] => OnlyWhatIsNeeded,
    a_repair_of_a_disk_that_has_room: ShrinkDisks, [] => OnlyWhatIsNeeded,
    a_move_that_hangs_in_silence: IgnoreStallDeadline, [KillDestination] => NothingHangs,
    work_left_undone_while_a_plan_waits: IgnoreAutoApprove, [Demote] => NothingBlocks,
    settled_with_a_move_in_flight: CallSettled, [] => TrueStatus,
    a_budget_called_spent_that_is_not: CallBudgetSpent, [] => TrueStatus,
    balanced_with_a_wrong_replica_count: CallBalanced, [] => TrueStatus,
    a_stopped_plan_that_hides_its_moves: FreezeProgress, [Drain, DeletePlan] => TrueRecords,
    a_completed_plan_that_did_no_move: CallCompleted, [RemakeTopic] => TrueRecords,
    a_rolled_back_plan_that_is_not_undone: CallRolledBack, [RollBack] => TrueRecords,
}
