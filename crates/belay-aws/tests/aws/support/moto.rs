//! One moto for the whole test binary.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

/// A static is never dropped, but its pipe closes however this process ends, and that ends moto.
const WRAPPER: &str = r#"python3 -m support.moto_main -H 127.0.0.1 -p "$1" & read -r _; kill "$!""#;

static MOTO: LazyLock<(u16, Child)> = LazyLock::new(|| {
    let on_path = Command::new("sh").args(["-c", "command -v moto_server"]).output().unwrap();
    assert!(on_path.status.success(), "moto_server is not on PATH: pip install 'moto[server]'");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let wrapper = Command::new("sh")
        .args(["-c", WRAPPER, "sh", &port.to_string()])
        // The black-box tests' launcher, which spares moto the work that it repeats for every request.
        .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests"))
        .env("MOTO_DISABLE_GLOBAL_CORS", "true")
        .env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let moto = (port, wrapper.unwrap());
    let listening = (0..1200).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    assert!(listening, "moto_server did not start to listen on port {port}");
    moto
});

pub fn port() -> u16 {
    MOTO.0
}
