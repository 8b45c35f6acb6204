//! UDP and Unix datagram sockets in the auto sandbox.

use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;

use super::*;

/// Docker blocks `pidfd_getfd`, without which the supervisor cannot send for a command.
fn can_send_udp() -> bool {
    !std::env::var("HAME_TEST_MACHINE").is_ok_and(|machine| machine == "docker")
}

#[test]
#[ignore = "needs Python"]
fn udp_reaches_own_server_and_receives_reply() {
    let mut env = create_sandbox_env();
    let program = "from socket import *
setdefaulttimeout(20)
server = socket(type=SOCK_DGRAM); server.bind(('0.0.0.0', 0)); address = ('127.0.0.1', server.getsockname()[1])
for send in [lambda client: client.sendto(b'ab', address), lambda client: client.sendmsg([b'a', b'b'], [], 0, address),
             lambda client: client.connect(address) or client.send(b'ab')]:
    client = socket(type=SOCK_DGRAM); length = send(client)
    data, peer = server.recvfrom(9); server.sendto(data.upper(), peer); print(length, client.recv(9).decode())";
    env.write_file("udp.py", program);
    let result = run_command(&mut env, "--auto", "/usr/bin/python3 udp.py");
    assert_contains(&result, if can_send_udp() { "2 AB\n2 AB\n2 AB" } else { "blocked a UDP packet" });
}

#[test]
#[ignore = "needs Node"]
fn node_exchanges_udp_with_own_server() {
    let mut env = create_sandbox_env();
    let program = "const [server, client] = [0, 1].map(() => require('dgram').createSocket('udp4'));
        server.on('message', (data, peer) => server.send(data + '!', peer.port, peer.address));
        client.on('message', data => { console.log(`${data}`); process.exit() });
        server.bind(0, () => client.connect(server.address().port, () => client.send('ping')));
        setTimeout(() => process.exit(1), 10_000)";
    env.write_file("udp.js", program);
    let result = run_command(&mut env, "--auto", "node udp.js");
    assert_contains(&result, if can_send_udp() { "ping!" } else { "blocked a UDP packet" });
}

#[test]
#[ignore = "needs Python"]
fn udp_to_local_service_is_blocked() {
    let (mut env, service) = (create_sandbox_env(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = format!("('127.0.0.1', {})", service.local_addr().unwrap().port());
    for call in [format!("sendto(b'x', {address})"), format!("sendmsg([b'x'], [], 0, {address})")] {
        let command = format!("/usr/bin/python3 -c \"from socket import *; socket(type=SOCK_DGRAM).{call}\"");
        assert_contains(&run_command(&mut env, "--auto", &command), "blocked a UDP packet");
    }
    service.set_nonblocking(true).unwrap();
    assert!(service.recv(&mut [0]).is_err());
}

#[test]
#[ignore = "needs Python"]
fn unix_datagram_requires_approval_unless_command_owns_socket() {
    let mut env = create_sandbox_env();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().canonicalize().unwrap().join("service");
    let service = UnixDatagram::bind(&path).unwrap();
    let program = "from socket import *; import sys
own = socket(AF_UNIX, SOCK_DGRAM); own.bind('own')
for path in ['own', sys.argv[1]]:
    for send in [lambda client: client.sendto(b'x', path), lambda client: client.sendmsg([b'x'], [], 0, path),
                 lambda client: client.connect(path)]:
        try: send(socket(AF_UNIX, SOCK_DGRAM)); print('sent')
        except PermissionError: print('denied')";
    env.write_file("send.py", program);
    let call = build_script_call(&env, 0, &format!("/usr/bin/python3 send.py {}", path.display()));
    let (run, results) = env.run_scripted_turn(&["--auto"], [call]);
    run.code(6).assert_stderr_contains(&format!("--allow net:{}", path.display()));
    assert_contains(&results[0], &("sent\n".repeat(3) + &"denied\n".repeat(3)));
    service.set_nonblocking(true).unwrap();
    assert!(service.recv(&mut [0]).is_err());
}
