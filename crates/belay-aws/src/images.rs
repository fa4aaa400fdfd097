//! Builds images with Docker, or the program that `CDK_DOCKER` names, and pushes them to ECR.

use std::path::Path;
use std::process::{Output, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belay_core::ids::Place;
use belay_core::model::{ImageSource, Packaging, Upload};
use belay_core::provider::Fault;
use belay_template::dns_suffix;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::base::{Api, Connection};
use crate::staging::archive::pack_and_digest;

/// The repository that belay makes for the images that no CDK assembly places.
pub(crate) const STAGING: &str = "belay-staging";
const NO_REPOSITORY: &[&str] = &["RepositoryNotFoundException"];
const LINES_SHOWN: usize = 20;

pub(crate) fn staging_uri(Place { partition, account, region }: &Place) -> String {
    format!("{account}.dkr.ecr.{region}.{}/{STAGING}", dns_suffix(partition))
}

/// A tag that changes when the image would.
pub(crate) async fn digest(folder: &Path, image: &ImageSource) -> Result<String, Fault> {
    match image {
        ImageSource::Build { options, .. } => {
            let (_, files) = pack_and_digest(folder, Packaging::Zip).await?;
            Ok(hex::encode(Sha256::digest(json!([files, options]).to_string())))
        }
        ImageSource::Local(name) => {
            let hint = "build it first, as `sam build` does, or give the URI of an image in ECR";
            let id = docker(folder, &["inspect", "--format", "{{.Id}}", "--", name], None).await;
            let id = id.map_err(|fault| {
                Fault::permanent(format!("cannot find the image `{name}`: {fault}")).with_detail(hint)
            })?;
            Ok(id.trim_start_matches("sha256:").to_owned())
        }
        ImageSource::Program(_) => {
            Err(Fault::permanent("an image that a program makes needs a tag of its own"))
        }
    }
}

/// An image that is there already needs no Docker.
pub(crate) async fn push(connection: &Connection, upload: &Upload, image: &ImageSource) -> Result<(), Fault> {
    let Upload { path, bucket: repository, key: tag, sha256, .. } = upload;
    let uri = format!("{}:{tag}", repository_uri(connection, repository, sha256.is_some()).await?);
    let wanted = json!({"repositoryName": repository, "imageIds": [{"imageTag": tag}]});
    let is_pushed = async || match connection.query_json(Api::ECR, "DescribeImages", &wanted).await {
        Err(failure) if failure.is(&["ImageNotFoundException"]) => Ok(false),
        answer => answer.map(|answer| !answer["imageDetails"][0].is_null()).map_err(Fault::from),
    };
    if is_pushed().await? {
        return Ok(());
    }
    if sha256.is_some() && digest(path, image).await? != *tag {
        return Err(Fault::permanent(format!(
            "the image from {} has changed since the plan was made",
            path.display()
        ))
        .with_detail("plan again, so that what is reviewed is what runs"));
    }
    // Before the build, since a base image may be in this registry.
    log_in(connection, path).await?;
    let local = match image {
        ImageSource::Local(name) => name.clone(),
        ImageSource::Program(command) => {
            let (program, arguments) =
                command.split_first().ok_or_else(|| Fault::permanent("an image's command is empty"))?;
            run(program, path, &Vec::from_iter(arguments.iter().map(String::as_str)), None).await?
        }
        ImageSource::Build { name, options } => {
            let name = if sha256.is_some() { format!("belay-{tag}") } else { name.clone() };
            if docker(path, &["inspect", &name], None).await.is_err() {
                let arguments =
                    ["build", "--tag", &name].into_iter().chain(options.iter().map(String::as_str));
                docker(path, &Vec::from_iter(arguments.chain(["."])), None).await?;
            }
            name
        }
    };
    docker(path, &["tag", "--", &local, &uri], None).await?;
    match docker(path, &["push", &uri], None).await {
        // Tags may be immutable, and another deployment may have pushed this one meanwhile.
        Err(fault) if !is_pushed().await? => Err(fault),
        _ => Ok(()),
    }
}

async fn repository_uri(connection: &Connection, name: &str, is_own: bool) -> Result<String, Fault> {
    let describe = async || {
        connection.query_json(Api::ECR, "DescribeRepositories", &json!({"repositoryNames": [name]})).await
    };
    let answer = match describe().await {
        Err(failure) if failure.is(NO_REPOSITORY) && is_own => {
            let repository = json!({"repositoryName": name, "imageTagMutability": "IMMUTABLE"});
            match connection.query_json(Api::ECR, "CreateRepository", &repository).await {
                Err(failure) if !failure.is(&["RepositoryAlreadyExistsException"]) => Err(failure),
                _ => describe().await,
            }
        }
        Err(failure) if failure.is(NO_REPOSITORY) => {
            return Err(Fault::permanent(format!(
                "cannot push an image: the repository `{name}` does not exist"
            ))
            .with_detail(
                "the CDK's images go to the repository that `cdk bootstrap` makes: run that first",
            ));
        }
        answer => answer,
    }?;
    let uri = answer["repositories"][0]["repositoryUri"].as_str().map(String::from);
    uri.ok_or_else(|| Fault::permanent("DescribeRepositories answered with no URI"))
}

async fn log_in(connection: &Connection, folder: &Path) -> Result<(), Fault> {
    let answer = connection.query_json(Api::ECR, "GetAuthorizationToken", &json!({})).await?;
    let data = &answer["authorizationData"][0];
    let token = data["authorizationToken"]
        .as_str()
        .and_then(|token| String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok());
    let Some(((user, password), registry)) =
        token.as_deref().and_then(|token| token.split_once(':')).zip(data["proxyEndpoint"].as_str())
    else {
        return Err(Fault::permanent("GetAuthorizationToken answered with no token"));
    };
    docker(folder, &["login", "--username", user, "--password-stdin", registry], Some(password))
        .await
        .map(drop)
}

async fn docker(folder: &Path, arguments: &[&str], input: Option<&str>) -> Result<String, Fault> {
    let program = std::env::var("CDK_DOCKER").ok().filter(|name| !name.is_empty());
    run(program.as_deref().unwrap_or("docker"), folder, arguments, input).await
}

/// What the program prints.
async fn run(program: &str, folder: &Path, arguments: &[&str], input: Option<&str>) -> Result<String, Fault> {
    let mut command = Command::new(program);
    // Lambda refuses an image that comes with attestations.
    command.args(arguments).current_dir(folder).env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let finished = async {
        let mut child = command.spawn()?;
        if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
            stdin.write_all(input.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let Output { status, stdout, stderr } = finished.await.map_err(|error| {
        Fault::permanent(format!("cannot run `{program}` in {} for an image: {error}", folder.display()))
            .with_detail("install Docker, name another program in CDK_DOCKER, or push the image beforehand")
    })?;
    if status.success() {
        return Ok(String::from_utf8_lossy(&stdout).trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&stderr);
    let lines = Vec::from_iter(stderr.lines());
    let message = format!("`{program} {}` failed with {status}", arguments.first().unwrap_or(&""));
    Err(Fault::permanent(message).with_detail(lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")))
}
