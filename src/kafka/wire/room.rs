//! Bounds the replies of one cluster that are in memory together, since every broker is asked at once.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{admin::ClusterError, units};

#[derive(Clone)]
pub struct ReplyRoom {
    limit: units::Bytes,
    free: Arc<Semaphore>,
}

impl ReplyRoom {
    pub fn new(limit: units::Bytes) -> Self {
        let permits = usize::try_from(limit.0).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        Self { limit, free: Arc::new(Semaphore::new(permits)) }
    }

    /// It never waits: the replies that take the room are let go only once all of them have come.
    pub fn reserve(&self, length: u32) -> Result<Reply, ClusterError> {
        let share = self.free.clone().try_acquire_many_owned(length).map_err(|_| {
            ClusterError::Unsupported(format!(
                "the cluster is too large: its metadata and its brokers' log dirs come to more than the limit of {}",
                self.limit
            ))
        })?;
        Ok(Reply { bytes: Vec::new(), _share: share })
    }
}

pub struct Reply {
    pub bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl Reply {
    /// The room is free again when the last string that was decoded from it is dropped.
    pub fn into_frame(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_share_the_room_for_as_long_as_any_part_of_them_is_kept() {
        let (room, over_half) = (ReplyRoom::new(units::Bytes(64 << 20)), 33 << 20);
        let mut first = room.reserve(over_half).unwrap();
        first.bytes.extend(b"orders");
        let name = first.into_frame().slice(..3);
        assert!(matches!(room.reserve(over_half), Err(ClusterError::Unsupported(why)) if why.contains("64.0 MiB")));
        drop(name);
        assert!(room.reserve(over_half).is_ok());
    }
}
