//! A proxy in front of moto that does to requests what the network and real AWS may.

use std::sync::{Arc, Mutex};

use belay_aws::Aws;
use belay_conformance::TestResource;
use belay_core::provider::Catalog;
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{config_for, moto};

#[derive(Clone, Copy)]
pub enum Fate {
    Pass,
    /// Answered with this status and error code, unseen by moto.
    Fail(u16, &'static str),
    /// Carried out, but the connection closes before the reply.
    LoseReply,
    /// Carried out, with the first text replaced by the second in the reply's body.
    Rewrite(&'static str, &'static str),
}

type Judge = dyn Fn(&str, usize) -> Fate + Send + Sync;

pub struct Proxy {
    pub aws: Arc<Aws>,
    actions: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// `judge` gets each request's action, and how often that action came before. Where the
    /// protocol names no action, it gets the method and path: `PUT /bucket/?tagging`.
    pub async fn start(judge: impl Fn(&str, usize) -> Fate + Send + Sync + 'static) -> Proxy {
        let (upstream, judge): (_, Arc<Judge>) = (moto::port(), Arc::new(judge));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let aws = Aws::with_config(config_for(listener.local_addr().unwrap().port()), None);
        let proxy = Proxy { aws, actions: Arc::default() };
        let actions = proxy.actions.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, upstream, judge.clone(), actions.clone()));
            }
        });
        proxy
    }

    /// A resource whose calls go through this proxy.
    pub fn resource(&self, type_name: &str, properties: Json) -> TestResource {
        TestResource::new(self.aws.providers().provider(type_name).unwrap(), properties)
    }

    pub fn actions(&self) -> Vec<String> {
        self.actions.lock().unwrap().clone()
    }
}

async fn serve(
    stream: TcpStream,
    upstream: u16,
    judge: Arc<Judge>,
    actions: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await?;

    let (target, form) = (header("x-amz-target"), String::from_utf8_lossy(&body));
    let in_form = form.strip_prefix("Action=").and_then(|rest| rest.split('&').next());
    let named = target.and_then(|target| target.rsplit('.').next()).or(in_form);
    let action = named.or(head.split(" HTTP/").next()).unwrap();
    let fate = {
        let mut actions = actions.lock().unwrap();
        let earlier = actions.iter().filter(|earlier| *earlier == action).count();
        actions.push(action.to_owned());
        judge(action, earlier)
    };
    if let Fate::Fail(status, code) = fate {
        let error = format!("<Error><Code>{code}</Code><Message>planted</Message></Error>");
        let body = match (in_form, header("authorization")) {
            (Some(_), _) => format!("<ErrorResponse>{error}</ErrorResponse>"),
            (None, Some(scope)) if scope.contains("/s3/") => error,
            (None, _) => json!({"__type": code, "message": "planted"}).to_string(),
        };
        let length = body.len();
        let reply = format!(
            "HTTP/1.1 {status} Planted\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        return stream.write_all(reply.as_bytes()).await;
    }
    let mut moto = TcpStream::connect(("127.0.0.1", upstream)).await?;
    moto.write_all(&[head.trim_end().as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat()).await?;
    let mut reply = Vec::new();
    moto.read_to_end(&mut reply).await?;
    if matches!(fate, Fate::Pass) {
        stream.write_all(&reply).await?;
    }
    if let Fate::Rewrite(from, to) = fate {
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        // With no length, the body ends when the connection does.
        let head: Vec<_> = head.lines().filter(|line| !line.starts_with("Content-Length")).collect();
        let reply = format!("{}\r\n\r\n{}", head.join("\r\n"), body.replace(from, to));
        stream.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}
