//! Where a function's code comes from.

use std::io::{Cursor, Write};

use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::FunctionCode;
use belay_core::Value;
use belay_core::provider::Problem;
use serde::Deserialize;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

use crate::base::{AwsFailure, Result};

const INLINE_RUNTIMES: &str = "`Code.ZipFile` works only with a Python or Node.js `Runtime`";

/// CloudFormation lets inline code import these: the code's file, the module, and its file and text.
const MODULES: [(&str, &str, &str, &str); 3] = [
    ("index.py", "cfnresponse", "cfnresponse.py", include_str!("cfnresponse.py")),
    ("index.js", "cfn-response", "cfn-response.js", include_str!("cfn-response.js")),
    ("index.js", "cfn-response", "node_modules/cfn-response.js", include_str!("cfn-response.js")),
];

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Code {
    zip_file: Option<String>,
    s3_bucket: Option<String>,
    pub s3_key: Option<String>,
    s3_object_version: Option<String>,
    image_uri: Option<String>,
}

impl Code {
    /// The name that inline code has in its archive. `None` for any other code.
    pub fn file_name(&self, runtime: Option<&str>) -> Option<&'static str> {
        self.zip_file.as_ref().and(runtime).and_then(file_name)
    }

    pub fn sdk(&self, runtime: Option<&str>) -> Result<FunctionCode> {
        let zipped = self.zip_file.as_deref().map(|source| {
            let name = self.file_name(runtime).ok_or_else(|| AwsFailure::permanent(INLINE_RUNTIMES))?;
            archive(name, source)
                .map_err(|error| AwsFailure::permanent(format!("cannot zip the code: {error}")))
        });
        Ok((FunctionCode::builder().set_zip_file(zipped.transpose()?.map(Blob::new)))
            .set_s3_bucket(self.s3_bucket.clone())
            .set_s3_key(self.s3_key.clone())
            .set_s3_object_version(self.s3_object_version.clone())
            .set_image_uri(self.image_uri.clone())
            .build())
    }
}

fn file_name(runtime: &str) -> Option<&'static str> {
    let names = [("python", "index.py"), ("nodejs", "index.js")];
    names.into_iter().find(|(family, _)| runtime.starts_with(family)).map(|(_, name)| name)
}

/// The same source gives the same bytes, so that an undo restores the code's hash too.
fn archive(name: &str, source: &str) -> ZipResult<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        SimpleFileOptions::default().last_modified_time(DateTime::default()).unix_permissions(0o644);
    zip.start_file(name, options)?;
    zip.write_all(source.as_bytes())?;
    for (_, _, file, text) in MODULES.iter().filter(|(of, module, ..)| *of == name && source.contains(module))
    {
        zip.start_file(*file, options)?;
        zip.write_all(text.as_bytes())?;
    }
    Ok(zip.finish()?.into_inner())
}

/// Why the code does not suit the rest of the function, as far as that is known yet.
pub fn check(inputs: &Value) -> Option<Problem> {
    let code = inputs.get("Code")?.as_map()?;
    let has = |key: &str| code.contains_key(key);
    let text = |key: &str| inputs.get(key).and_then(Value::expose_text);
    let in_s3 = has("S3Bucket") || has("S3Key") || has("S3ObjectVersion");
    let sources = [has("ZipFile"), in_s3, has("ImageUri")].into_iter().filter(|given| *given).count();
    let package_is_known = !inputs.get("PackageType").is_some_and(Value::has_unknown);
    let message = if sources != 1 || (in_s3 && !(has("S3Bucket") && has("S3Key"))) {
        "`Code` takes exactly one of `ZipFile`, `ImageUri`, and `S3Bucket` with `S3Key`"
    } else if package_is_known && text("PackageType").is_some_and(|kind| kind == "Image") != has("ImageUri") {
        "`Code.ImageUri` and `PackageType: Image` need each other"
    } else if !has("ImageUri") && ["Handler", "Runtime"].iter().any(|key| inputs.get(key).is_none()) {
        "code that is not an image needs `Handler` and `Runtime`"
    } else if has("ZipFile") && text("Runtime").is_some_and(|runtime| file_name(&runtime).is_none()) {
        let problem = Problem::new(&["Code", "ZipFile"], INLINE_RUNTIMES);
        return Some(problem.with_hint("put the code in S3, and give `S3Bucket` and `S3Key`"));
    } else {
        return None;
    };
    Some(Problem::new(&["Code"], message))
}

#[cfg(test)]
mod tests {
    use zip::ZipArchive;

    use super::*;

    #[test]
    fn inline_code_is_one_readable_file_named_for_its_runtime_with_no_time_in_it() {
        let code = Code { zip_file: Some("héllo".into()), ..Code::default() };
        for (runtime, name) in [("python3.12", "index.py"), ("nodejs22.x", "index.js")] {
            let bytes = code.sdk(Some(runtime)).unwrap().zip_file.unwrap().into_inner();
            let mut zip = ZipArchive::new(Cursor::new(bytes)).unwrap();
            assert_eq!(zip.len(), 1);
            let file = zip.by_name(name).unwrap();
            assert_eq!(file.unix_mode().unwrap() & 0o777, 0o644);
            assert_eq!(file.last_modified().unwrap().year(), 1980);
            assert_eq!(std::io::read_to_string(file).unwrap(), "héllo");
        }
    }
}
