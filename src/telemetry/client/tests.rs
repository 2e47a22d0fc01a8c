use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::*;
use crate::{model::connection::Secret, telemetry::source::ByTopic};

const EMPTY: &str = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;

enum Reply {
    Whole(u16, String),
    Endless,
    Never,
}

type Replier = fn(&str) -> Reply;

fn client_of(connection: &PrometheusConnection) -> Client {
    Client::new(connection, &Egress::default()).unwrap()
}

/// A server that answers each request's text in one way.
async fn serve(reply: Replier) -> PrometheusConnection {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/prefix/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.windows(8).any(|part| part == b"timeout=") {
                assert!(socket.read_buf(&mut request).await.unwrap() > 0);
            }
            match reply(&String::from_utf8_lossy(&request)) {
                Reply::Whole(status, body) => {
                    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
                    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
                }
                Reply::Endless => {
                    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                    while socket.write_all(&[b'['; 1 << 16]).await.is_ok() {}
                }
                Reply::Never => std::future::pending().await,
            }
        }
    });
    PrometheusConnection { url, ..PrometheusConnection::default() }
}

async fn complaint(client: Client) -> String {
    let message = client.rows("up", 0).await.unwrap_err().to_string();
    assert!(message.contains(client.address()), "{message}");
    message
}

#[tokio::test]
async fn a_bad_peer_gives_an_error_that_names_it() {
    let cases: [(Replier, &str); 5] = [
        (|_| Reply::Whole(200, "<html>Sign in</html>".into()), "the body is HTML"),
        (|_| Reply::Whole(200, EMPTY[..30].into()), "the body is cut off"),
        (|_| Reply::Whole(401, "no org id".into()), "check prometheus.auth"),
        (|_| Reply::Whole(302, String::new()), "give the final URL"),
        (|_| Reply::Endless, "more than 16.0 MiB"),
    ];
    for (reply, expected) in cases {
        let message = complaint(client_of(&serve(reply).await)).await;
        assert!(message.contains(expected), "{message}");
    }
    let silent = client_of(&serve(|_| Reply::Never).await).with_timeout(Duration::from_millis(50));
    assert!(complaint(silent).await.contains("did not answer within"));
}

#[tokio::test]
async fn a_proxy_that_refuses_post_is_asked_with_get() {
    let only_get = |request: &str| {
        Reply::Whole(if request.starts_with("GET /prefix/api/v1/query?") { 200 } else { 405 }, EMPTY.into())
    };
    assert_eq!(client_of(&serve(only_get).await).rows("up", 0).await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_token_that_the_server_repeats_is_not_shown() {
    let echo = |request: &str| {
        let header = request.lines().find(|line| line.starts_with("authorization")).unwrap();
        Reply::Whole(422, format!(r#"{{"status":"error","error":"bad {header}"}}"#))
    };
    let auth = Some(Auth::Bearer(Secret::new("open-sesame\n".into())));
    let message = complaint(client_of(&PrometheusConnection { auth, ..serve(echo).await })).await;
    assert!(message.contains("bad authorization: Bearer [redacted]"), "{message}");
}

#[test]
fn a_url_is_trimmed_to_its_prefix_and_may_hold_no_login() {
    assert_eq!(base_url("http://mimir/prometheus/api/v1/query/").unwrap(), "http://mimir/prometheus");
    assert!(base_url("prometheus:9090").is_err());
    assert!(!base_url("http://me:hunter2@prometheus").unwrap_err().contains("hunter2"));
}

fn padded(request: &str) -> Reply {
    Reply::Whole(200, EMPTY.to_owned() + &" ".repeat(if request.contains("large") { 2 << 20 } else { 0 }))
}

#[tokio::test]
async fn policies_share_one_room_for_answers_and_a_small_one_needs_none() {
    static ROOM: Semaphore = Semaphore::const_new(3 << 20);
    let policy = async || Client { room: &ROOM, ..client_of(&serve(padded).await) };
    let (one, other) = (policy().await, policy().await);
    let held = one.fetch("large", 0, LARGEST_ANSWER).await.unwrap();
    assert!(other.rows("large", 0).await.unwrap_err().to_string().contains("others took all"));
    assert_eq!(other.each_gate_row("small", 0, drop).await, Ok(()));
    drop(held);
    assert_eq!(other.rows("large", 0).await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_wide_gate_is_refused_with_its_cure() {
    let client = client_of(&serve(|_| Reply::Endless).await);
    let refusal = client.each_gate_row("lag", 0, drop).await.unwrap_err().to_string();
    assert!(refusal.ends_with("more than 4.00 MiB in one answer to lag; put the query in max(...)"), "{refusal}");
}

#[tokio::test]
async fn few_gates_are_asked_at_a_time() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = client_of(&PrometheusConnection { url, ..PrometheusConnection::default() });
    let mut gates = tokio::task::JoinSet::new();
    for client in vec![client; 32] {
        gates.spawn(async move { client.each_gate_row("up", 0, drop).await });
    }
    let mut asked = Vec::new();
    for _ in 0..GATES_AT_A_TIME {
        asked.push(listener.accept().await.unwrap());
    }
    assert!(tokio::time::timeout(Duration::from_millis(200), listener.accept()).await.is_err());
}

#[tokio::test]
async fn large_answers_are_read_one_at_a_time_and_small_ones_do_not_wait() {
    let client = client_of(&serve(padded).await);
    let first = client.fetch("large", 0, LARGEST_ANSWER).await.unwrap();
    assert_eq!(client.rows("small", 0).await, Ok(Vec::new()));
    assert!(client.reading_large_answer.try_lock().is_err());
    drop(first);
    assert_eq!(client.rows("large", 0).await, Ok(Vec::new()));
}

#[tokio::test]
async fn an_answer_with_too_many_topics_is_not_kept() {
    let topics = |_: &str| {
        let rows: Vec<_> = (0..200_001).map(|n| format!(r#"{{"metric":{{"topic":"{n}"}},"value":[1,"1"]}}"#)).collect();
        Reply::Whole(200, EMPTY.replace("[]", &format!("[{}]", rows.join(","))))
    };
    let client = client_of(&serve(topics).await).with_timeout(Duration::from_secs(120));
    let take = |rates: &mut ByTopic<f64>, row: Row| *rates.entry(row.labels.get("topic").unwrap()) = row.value;
    let refusal = ByTopic::read(&client, "rates", 0, take).await.unwrap_err();
    assert_eq!(refusal.to_string(), "rates gave more topics than the limit of 200000");
}

#[test]
fn a_host_header_is_held_to_the_hosts_that_are_allowed() {
    let egress = Egress { hosts: Some(vec!["*.ours.test".parse().unwrap()]), ..Egress::default() };
    let is_taken = |host: &str| {
        let headers = [("host".into(), Secret::new(host.into()))].into();
        Client::new(&PrometheusConnection { url: "http://a.ours.test".into(), headers, ..<_>::default() }, &egress)
            .is_ok()
    };
    assert_eq!(["b.ours.test:80", "theirs.test"].map(is_taken), [true, false]);
}
