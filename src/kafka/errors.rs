//! What Kafka's error codes mean for the caller, in words that name the cure.

use std::fmt::Display;

use kafka_protocol::{ResponseError, protocol::StrBytes};

use crate::model::admin::ClusterError;

/// The ACL that a request needs.
#[derive(Clone, Copy)]
pub enum Acl<'a> {
    Cluster(&'static str),
    Topic(&'static str, &'a str),
    Groups,
}

impl Acl<'_> {
    pub fn missing(self, doing: impl Display) -> ClusterError {
        let acl = match self {
            Self::Cluster(operation) => format!("{operation} on the cluster"),
            Self::Topic(operation, topic) => format!("{operation} on the topic {topic}"),
            Self::Groups => "Describe on all groups".to_owned(),
        };
        ClusterError::Denied(format!("not allowed to {doing}: grant Evenkeel's user the ACL {acl}"))
    }
}

/// Text from a peer, made safe for one line of a log or a terminal.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    text.trim().chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// `doing` completes "cannot ...".
pub fn check(code: i16, message: Option<&StrBytes>, doing: impl Display, acl: Acl) -> Result<(), ClusterError> {
    use ResponseError::*;
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let said = message.filter(|said| !said.is_empty()).map(|said| format!(": {}", quoted(said))).unwrap_or_default();
    let message = format!("cannot {doing}: Kafka answers {error} ({code}){said}");
    Err(match error {
        ClusterAuthorizationFailed | TopicAuthorizationFailed | GroupAuthorizationFailed => acl.missing(doing),
        // The controller may have acted before the answer was lost. One that steps down also fails the writes that it
        // has begun, and its successor may commit them.
        RequestTimedOut | UnknownServerError | NetworkException | NotController => ClusterError::Unreachable(message),
        UnsupportedVersion => ClusterError::Unsupported(message),
        // The protocol calls it retriable, but a failed log dir stays failed until its broker restarts.
        KafkaStorageError => ClusterError::Refused(message),
        BrokerNotAvailable | ReassignmentInProgress => ClusterError::NotNow(message),
        _ if error.is_retriable() => ClusterError::NotNow(message),
        _ => ClusterError::Refused(message),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(code: i16) -> Result<(), ClusterError> {
        check(code, Some(&"said\x1b[2J\nthis".into()), "move orders-0", Acl::Topic("Alter", "orders"))
    }

    #[test]
    fn a_code_tells_whether_the_write_may_have_been_applied() {
        assert_eq!(outcome(0), Ok(()));
        for unknown in [-1, 7, 13, 41] {
            assert!(matches!(outcome(unknown), Err(ClusterError::Unreachable(_))), "{unknown}");
        }
        for later in [3, 5, 6, 80] {
            assert!(matches!(outcome(later), Err(ClusterError::NotNow(_))), "{later}");
        }
        for never in [38, 39, 40, 42, 44, 56, 57, 9999] {
            assert!(matches!(outcome(never), Err(ClusterError::Refused(_))), "{never}");
        }
    }

    #[test]
    fn a_denial_names_the_acl() {
        let message = "not allowed to move orders-0: grant Evenkeel's user the ACL Alter on the topic orders";
        assert_eq!(outcome(29), Err(ClusterError::Denied(message.into())));
    }

    #[test]
    fn a_peer_cannot_write_control_characters_to_the_terminal() {
        assert!(outcome(39).unwrap_err().to_string().ends_with("said [2J this"));
    }
}
