//! Two network namespaces with a cable between them, as two machines.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

pub const ADDRESSES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];

/// Named after this process, and deleted on drop.
pub struct Hosts([String; 2]);

fn ip(arguments: &str) -> bool {
    let status = Command::new("ip").args(arguments.split(' ')).status();
    status.is_ok_and(|status| status.success())
}

impl Hosts {
    /// None without the right to make namespaces.
    pub fn new() -> Option<Self> {
        let hosts = Self([0, 1].map(|host| format!("firebox-{}-{host}", std::process::id())));
        let [first, second] = &hosts.0;
        let mut commands = vec![
            format!("netns add {first}"),
            format!("netns add {second}"),
            format!("link add cable netns {first} type veth peer name cable netns {second}"),
        ];
        for (name, address) in hosts.0.iter().zip(ADDRESSES) {
            commands.push(format!("-n {name} address add {address}/24 dev cable"));
            commands.extend(["cable", "lo"].map(|link| format!("-n {name} link set {link} up")));
        }
        commands.iter().all(|command| ip(command)).then_some(hosts)
    }

    /// A launcher on the first host. Where it would call ssh, it enters the second.
    pub fn launcher(&self, folder: &Path) -> String {
        let ([first, second], agent) = (&self.0, folder.join("agent"));
        let enter =
            format!("exec ip netns exec {second} unshare --uts sh -c \"hostname second; $*\"");
        fs::write(&agent, format!("#!/bin/sh\nshift\n{enter}\n")).unwrap();
        fs::set_permissions(&agent, fs::Permissions::from_mode(0o755)).unwrap();
        let [a, b] = ADDRESSES;
        format!(
            "ip netns exec {first} mpirun --mca plm_rsh_agent ./agent --mca btl tcp,self --bind-to none --host {a}:1,{b}:2 -n 3"
        )
    }

    pub fn cut_cable(&self) {
        assert!(ip(&format!("-n {} link set cable down", self.0[1])));
    }

    /// Whether either host has a process of this program.
    pub fn run(&self, program: &Path) -> bool {
        let runs = |pid: &String| {
            fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == program)
        };
        self.processes().iter().any(runs)
    }

    fn processes(&self) -> Vec<String> {
        let list = |name| Command::new("ip").args(["netns", "pids", name]).output();
        let lists = self.0.iter().filter_map(|name| list(name.as_str()).ok());
        let pids =
            String::from_iter(lists.map(|list| String::from_utf8_lossy(&list.stdout).into_owned()));
        pids.lines().map(str::to_owned).collect()
    }
}

impl Drop for Hosts {
    /// Open MPI's daemon outlives a cut cable by minutes.
    fn drop(&mut self) {
        for pid in self.processes() {
            let _ = Command::new("sh")
                .args(["-c", &format!("kill -9 {pid}")])
                .status();
        }
        self.0
            .iter()
            .for_each(|name| _ = ip(&format!("netns delete {name}")));
    }
}
