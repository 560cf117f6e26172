//! The three ways in which the server's payload reaches the client.

use spmd::{Region, Shared, Tag, World};
use spmd_bench::memory::{Block, Memory};
use spmd_bench::{Bench, Mismatch, Result};

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
const KEY: Tag = 0;
const PAYLOAD: Tag = 1;
const READY: Tag = 2;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Send,
    Write,
    Read,
}

// Where the function runs, and so whether its output or its input travels.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Place {
    Server,
    Client,
}

#[derive(Clone, Copy)]
pub struct Way {
    pub operation: Operation,
    pub place: Place,
}

impl Way {
    pub fn name(self) -> String {
        format!("{}/{}", self.operation, self.place)
    }
}

/// One rank's end. Both its memories are registered with the NIC, so no way pays for registration.
pub struct Wire<'w> {
    world: &'w World,
    /// The target of a write, or the source of a read.
    exposed: Region<'w, u8>,
    /// The payload otherwise.
    buffer: Block<'w>,
    signal: Region<'w, u64>,
    signals_seen: u64,
    operation: Operation,
    bytes: usize,
}

impl<'w> Wire<'w> {
    /// Collective.
    pub fn new(bench: &Bench<'w>, capacity: usize) -> Result<Self> {
        let world = bench.world();
        Ok(Self {
            world,
            exposed: world.region(capacity)?,
            signal: world.region(1)?,
            buffer: bench.allocate(Memory::Buffer, capacity)?,
            signals_seen: 0,
            operation: Operation::Send,
            bytes: capacity,
        })
    }

    pub fn choose(&mut self, operation: Operation, bytes: usize) {
        (self.operation, self.bytes) = (operation, bytes);
    }

    /// What the server will move, or what the client has got.
    pub fn payload(&mut self) -> Shared<'_, u8> {
        match (self.operation, self.world.rank()) {
            (Operation::Write, CLIENT) | (Operation::Read, SERVER) => {
                self.exposed.local().slice(..self.bytes)
            }
            _ => Shared::from_mut(&mut self.buffer[..self.bytes]),
        }
    }

    /// The client sends the key, and returns once it has the payload.
    pub fn request(&mut self, key: u32) -> spmd::Result<()> {
        let (world, buffer) = (self.world, &mut self.buffer[..self.bytes]);
        world.send(SERVER, KEY, &[key])?;
        match self.operation {
            Operation::Send => world.recv(SERVER, PAYLOAD, buffer).map(drop),
            Operation::Write => {
                self.signals_seen += 1;
                world.wait_signal(self.signal.local(), self.signals_seen).map(drop)
            }
            Operation::Read => {
                world.recv::<u8>(SERVER, READY, &mut [])?;
                world.get(self.exposed.at(SERVER), buffer)
            }
        }
    }

    /// The server waits for a key. It also says that the client is done with the last payload.
    pub fn await_request(&self) -> spmd::Result<u32> {
        let mut key = [0];
        self.world.recv(CLIENT, KEY, &mut key)?;
        Ok(key[0])
    }

    /// The server moves the payload, or says that it may be fetched.
    pub fn reply(&self) -> spmd::Result<()> {
        let (world, buffer) = (self.world, &self.buffer[..self.bytes]);
        match self.operation {
            Operation::Send => world.send(CLIENT, PAYLOAD, buffer),
            Operation::Write => world.put_signal(self.exposed.at(CLIENT), buffer, self.signal.at(CLIENT)),
            Operation::Read => world.send::<u8>(CLIENT, READY, &[]),
        }
    }

    /// One more round, in which every byte of the payload is checked.
    pub fn verify(&mut self, bench: &mut Bench) -> spmd::Result<Option<Mismatch>> {
        let pattern = bench.fresh_pattern(SERVER);
        if self.world.rank() == CLIENT {
            pattern.spoil(self.payload());
            self.request(0)?;
            Ok(pattern.check(self.payload()))
        } else {
            self.await_request()?;
            pattern.fill(self.payload());
            self.reply().map(|()| None)
        }
    }
}
