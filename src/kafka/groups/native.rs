//! Two admin calls of librdkafka that `rdkafka` does not wrap. Its safe calls would need a consumer for each group,
//! each with a thread and a login for every broker, and would not see the state of groups on the newer protocol.
#![expect(unsafe_code, reason = "calls into librdkafka")]

use std::{
    ffi::{CStr, CString, c_char},
    marker::PhantomData,
    ptr::{self, NonNull},
    slice,
    time::Instant,
};

use rdkafka::{
    ClientContext,
    bindings::{rd_kafka_admin_op_t as Operation, rd_kafka_consumer_group_state_t as State, *},
    client::Client,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR,
};

use crate::kafka::errors::quoted;

pub struct Group {
    pub name: String,
    pub is_rebalancing: bool,
}

pub struct Commit {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// Fails if any broker does, since its groups would be missing.
pub fn list<C: ClientContext>(client: &Client<C>, deadline: Instant) -> Result<Vec<Group>, String> {
    let calls = Calls::new(client, Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, deadline)?;
    // SAFETY: the client, the options and the queue are alive.
    unsafe { rd_kafka_ListConsumerGroups(client.native_ptr(), calls.options.get(), calls.queue.get()) };
    let event = calls.next_event()?;
    // SAFETY: only this call answers on the queue, and all that is read belongs to `event`, which outlives the block.
    unsafe {
        let result = rd_kafka_event_ListConsumerGroups_result(event.get());
        if let Some(&error) = array(|count| rd_kafka_ListConsumerGroups_result_errors(result, count)).first() {
            return Err(quoted(&string(rd_kafka_error_string(error))));
        }
        let groups =
            array(|count| rd_kafka_ListConsumerGroups_result_valid(result, count)).iter().map(|&group| Group {
                name: string(rd_kafka_ConsumerGroupListing_group_id(group)),
                // The newer protocol's Assigning and Reconciling have no name in librdkafka, and come as unknown.
                is_rebalancing: !matches!(
                    rd_kafka_ConsumerGroupListing_state(group),
                    State::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE
                        | State::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY
                        | State::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD
                ),
            });
        Ok(groups.collect())
    }
}

/// Every offset that each of the groups has committed. The groups are asked at once.
pub fn commits<C: ClientContext>(
    client: &Client<C>,
    groups: &[Group],
    deadline: Instant,
) -> Result<Vec<(String, Vec<Commit>)>, String> {
    let calls = Calls::new(client, Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, deadline)?;
    for group in groups {
        let name = CString::new(group.name.as_str()).map_err(|error| error.to_string())?;
        // SAFETY: librdkafka copies the name and the request. No list of partitions means all of them.
        unsafe {
            let mut request = rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
            rd_kafka_ListConsumerGroupOffsets(
                client.native_ptr(),
                &mut request,
                1,
                calls.options.get(),
                calls.queue.get(),
            );
            rd_kafka_ListConsumerGroupOffsets_destroy(request);
        }
    }
    let mut all = Vec::new();
    for _ in groups {
        let event = calls.next_event()?;
        // SAFETY: only these calls answer on the queue, and all that is read belongs to `event`.
        unsafe {
            let result = rd_kafka_event_ListConsumerGroupOffsets_result(event.get());
            for &group in array(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count)) {
                let (name, error) = (string(rd_kafka_group_result_name(group)), rd_kafka_group_result_error(group));
                if !error.is_null() {
                    return Err(quoted(&format!("{name}: {}", string(rd_kafka_error_string(error)))));
                }
                let partitions = rd_kafka_group_result_partitions(group).as_ref().filter(|list| list.cnt > 0);
                let partitions =
                    partitions.map_or(&[][..], |list| slice::from_raw_parts(list.elems, list.cnt as usize));
                let committed = partitions.iter().filter(|it| it.err == NO_ERROR && it.offset >= 0);
                let committed =
                    committed.map(|it| Commit { topic: string(it.topic), partition: it.partition, offset: it.offset });
                all.push((name, committed.collect()));
            }
        }
    }
    Ok(all)
}

/// An object of librdkafka's, with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nothing else owns it.
        unsafe { self.1(self.get()) }
    }
}

/// Calls of one kind, and the queue on which they answer. It must not outlive the client.
struct Calls<'client> {
    options: Owned<rd_kafka_AdminOptions_t>,
    queue: Owned<rd_kafka_queue_t>,
    deadline: Instant,
    client: PhantomData<&'client ()>,
}

impl<'client> Calls<'client> {
    fn new<C: ClientContext>(
        client: &'client Client<C>,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Self, String> {
        // SAFETY: the client is alive, and a null buffer of no length is never written to.
        unsafe {
            let options =
                Owned::new(rd_kafka_AdminOptions_new(client.native_ptr(), operation), rd_kafka_AdminOptions_destroy);
            let queue = Owned::new(rd_kafka_queue_new(client.native_ptr()), rd_kafka_queue_destroy);
            let (options, queue) = options.zip(queue).ok_or("librdkafka does not know the call")?;
            rd_kafka_AdminOptions_set_request_timeout(options.get(), millis_until(deadline), ptr::null_mut(), 0);
            Ok(Self { options, queue, deadline, client: PhantomData })
        }
    }

    fn next_event(&self) -> Result<Owned<rd_kafka_event_t>, String> {
        // SAFETY: the queue is alive, and the event is ours to free.
        unsafe {
            let event = rd_kafka_queue_poll(self.queue.get(), millis_until(self.deadline));
            let event = Owned::new(event, rd_kafka_event_destroy).ok_or("no answer in time")?;
            match rd_kafka_event_error(event.get()) {
                NO_ERROR => Ok(event),
                _ => Err(quoted(&string(rd_kafka_event_error_string(event.get())))),
            }
        }
    }
}

fn millis_until(deadline: Instant) -> i32 {
    deadline.saturating_duration_since(Instant::now()).as_millis().try_into().unwrap_or(i32::MAX)
}

/// # Safety
/// `get` returns an array of the length that it writes, which stays alive while the slice is used.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&mut count);
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// # Safety
/// `text` is null, or ends in a zero byte.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}
