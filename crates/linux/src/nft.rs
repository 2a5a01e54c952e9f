//! The little of nftables that bowline uses, as netlink messages.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use netlink_packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE, NlasIterator};
pub use netlink_packet_netfilter::NetfilterProtoFamily as Family;
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook as HookAttribute, HookNumber,
    Immediate, ListAttribute, Lookup, Meta, NfTablesMessage, Operator, Payload, Register, RuleAttribute,
    RuleMessage, SetAttribute, SetElementAttribute, SetElementList, SetElementMessage, SetFlags, SetMessage,
    TableAttribute, TableMessage, Verdict, VerdictAttribute,
};
pub use netlink_packet_netfilter::nftables::{MetaKey, TableFlags};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage};

use crate::netlink::Netlink;

/// The size of `struct nfgenmsg`.
const HEADER: usize = 4;
const RULE_CHAIN_ATTRIBUTE: u16 = 2;
/// A list of this many elements stays below a netlink attribute's 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub family: Family,
    pub name: String,
    /// Only the socket that made an `Owner` table can change it. It ends with that socket, unless `Persisent`.
    pub flags: TableFlags,
}

#[derive(Clone, Copy, Debug)]
pub struct Set {
    pub name: &'static str,
    /// The number by which `nft` knows how to print a key, and the key's length.
    pub key: (u32, u32),
    /// Filled by rules rather than by transactions.
    pub dynamic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub number: u32,
    pub priority: i32,
    pub device: Option<String>,
}

pub type Rule = Vec<Step>;

/// A step loads a value, or tests or uses the one last loaded. A rule stops at the first that fails, and
/// a load past the end of the packet fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Meta(MetaKey),
    /// An offset from the network header, and a length. Old kernels take no offset above 255.
    Bytes(u32, u32),
    Is(Vec<u8>),
    NotIn(&'static str),
    In(&'static str),
    /// Adds it if it isn't there, for ever if there is no time.
    Add(&'static str, Option<Duration>),
    /// Adds it, or starts its time again.
    Update(&'static str, Duration),
    Delete(&'static str),
    Goto(String),
    Accept,
    Drop,
}

/// Changes that take effect together or not at all.
#[derive(Default)]
pub struct Transaction {
    messages: Vec<(NetfilterMessage, u16)>,
}

impl Transaction {
    pub fn add_table(&mut self, table: &Table) {
        let attributes = vec![TableAttribute::Name(table.name.clone()), TableAttribute::Flags(table.flags)];
        self.push(table, NfTablesMessage::NewTable(TableMessage { attributes }), NLM_F_CREATE);
    }

    pub fn delete_table(&mut self, table: &Table) {
        let attributes = vec![TableAttribute::Name(table.name.clone())];
        self.push(table, NfTablesMessage::DeleteTable(TableMessage { attributes }), 0);
    }

    pub fn add_set(&mut self, table: &Table, set: &Set) {
        let attributes = vec![
            SetAttribute::Table(table.name.clone()),
            SetAttribute::Name(set.name.into()),
            SetAttribute::Flags(if set.dynamic {
                SetFlags::Timeout | SetFlags::Eval
            } else {
                SetFlags::empty()
            }),
            SetAttribute::KeyType(set.key.0),
            SetAttribute::KeyLen(set.key.1),
            SetAttribute::Id(self.messages.len() as u32),
        ];
        self.push(table, NfTablesMessage::NewSet(SetMessage { attributes }), NLM_F_CREATE);
    }

    pub fn replace_elements(&mut self, table: &Table, set: &str, keys: &[Vec<u8>]) {
        let whole = vec![SetElementList::Table(table.name.clone()), SetElementList::Set(set.into())];
        self.push(
            table,
            NfTablesMessage::DeleteSetElement(SetElementMessage { attributes: whole.clone() }),
            0,
        );
        for keys in keys.chunks(ELEMENTS_PER_MESSAGE) {
            let key = |key: &Vec<u8>| SetElementAttribute::Key(DataAttribute::Value(key.clone()));
            let elements = keys.iter().map(|bytes| ListAttribute::Element(vec![key(bytes)])).collect();
            let attributes = [&whole[..], &[SetElementList::Elements(elements)]].concat();
            self.push(table, NfTablesMessage::NewSetElement(SetElementMessage { attributes }), NLM_F_CREATE);
        }
    }

    pub fn add_chain(&mut self, table: &Table, name: &str, hook: Option<&Hook>) {
        let mut attributes = chain_name(table, name);
        if let Some(hook) = hook {
            let number = HookAttribute::Number(HookNumber::Other(hook.number));
            let device = hook.device.clone().map(HookAttribute::NetDeviceName);
            let hook = [number, HookAttribute::Priority(hook.priority as u32)].into_iter().chain(device);
            attributes.extend([ChainAttribute::Hook(hook.collect()), ChainAttribute::Type("filter".into())]);
        }
        self.push(table, NfTablesMessage::NewChain(ChainMessage { attributes }), NLM_F_CREATE);
    }

    pub fn delete_chain(&mut self, table: &Table, name: &str) {
        self.push(
            table,
            NfTablesMessage::DeleteChain(ChainMessage { attributes: chain_name(table, name) }),
            0,
        );
    }

    pub fn replace_rules(&mut self, table: &Table, chain: &str, rules: &[Rule]) {
        let whole = vec![RuleAttribute::Table(table.name.clone()), RuleAttribute::Chain(chain.into())];
        self.push(table, NfTablesMessage::DeleteRule(RuleMessage { attributes: whole.clone() }), 0);
        for rule in rules {
            let steps =
                RuleAttribute::Expressions(rule.iter().map(|step| step.expression().into()).collect());
            let attributes = [&whole[..], &[steps]].concat();
            self.push(
                table,
                NfTablesMessage::NewRule(RuleMessage { attributes }),
                NLM_F_CREATE | NLM_F_APPEND,
            );
        }
    }

    pub fn commit(mut self, netlink: &mut Netlink) -> io::Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        self.messages.push(boundary(ControlMessage::BatchEnd));
        self.rehearse(netlink)
    }

    /// Finds out whether the kernel would take the changes. It undoes a batch that has no end.
    pub fn rehearse(self, netlink: &mut Netlink) -> io::Result<()> {
        netlink.batch([boundary(ControlMessage::BatchBegin)].into_iter().chain(self.messages))
    }

    fn push(&mut self, table: &Table, message: NfTablesMessage, flags: u16) {
        self.messages.push((table.message(message), flags));
    }
}

pub fn exists(netlink: &mut Netlink, table: &Table) -> io::Result<bool> {
    let request = NfTablesMessage::GetTable(TableMessage {
        attributes: vec![TableAttribute::Name(table.name.clone())],
    });
    match netlink.get(table.message(request), |_| Some(true)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        found => found,
    }
}

/// How many rules each of a table's chains has. Reading takes no lock and disturbs no other tool.
pub fn count_rules(netlink: &mut Netlink, table: &Table) -> io::Result<BTreeMap<String, usize>> {
    let request =
        NfTablesMessage::GetRule(RuleMessage { attributes: vec![RuleAttribute::Table(table.name.clone())] });
    let chains = netlink.dump_with(table.message(request), |frame| {
        let mut attributes = NlasIterator::new(frame.payload().get(HEADER..)?).flatten();
        let chain = attributes.find(|attribute| attribute.kind() == RULE_CHAIN_ATTRIBUTE)?;
        netlink_packet_core::parse_string(chain.value()).ok()
    })?;
    let mut counts = BTreeMap::new();
    for chain in chains {
        *counts.entry(chain).or_default() += 1;
    }
    Ok(counts)
}

/// A number that changes with every transaction of any program.
pub fn generation(netlink: &mut Netlink) -> io::Result<u32> {
    let request =
        NfTablesMessage::GetGen(netlink_packet_netfilter::nftables::GenMessage { attributes: Vec::new() });
    netlink.get(NetfilterMessage::new(NetfilterHeader::new(Family::Unspec, 0, 0), request), |frame| {
        let id = NlasIterator::new(frame.payload().get(HEADER..)?).next()?.ok()?;
        netlink_packet_core::parse_u32_be(id.value()).ok()
    })
}

impl Table {
    fn message(&self, message: NfTablesMessage) -> NetfilterMessage {
        NetfilterMessage::new(NetfilterHeader::new(self.family, 0, 0), message)
    }
}

impl Step {
    fn expression(&self) -> Expressions {
        const VALUE: Register = Register::Reg1;
        let lookup = |set: &str, flags| {
            Expressions::Lookup(vec![
                Lookup::Set(set.into()),
                Lookup::SourceRegister(VALUE),
                Lookup::Flags(flags),
            ])
        };
        match self {
            Self::Meta(key) => Expressions::Meta(vec![Meta::Key(*key), Meta::DestinationRegister(VALUE)]),
            Self::Bytes(offset, length) => Expressions::Payload(vec![
                Payload::DestinationRegister(VALUE),
                Payload::Base(libc::NFT_PAYLOAD_NETWORK_HEADER as u32),
                Payload::Offset(*offset),
                Payload::Len(*length),
            ]),
            Self::Is(bytes) => Expressions::Cmp(vec![
                Cmp::SourceRegister(VALUE),
                Cmp::Op(Operator::Equal),
                Cmp::Data(DataAttribute::Value(bytes.clone())),
            ]),
            Self::In(set) => lookup(set, 0),
            Self::NotIn(set) => lookup(set, libc::NFT_LOOKUP_F_INV as u32),
            Self::Add(set, time) => dynset(set, 0, *time),
            Self::Update(set, time) => dynset(set, 1, Some(*time)),
            Self::Delete(set) => dynset(set, 2, None),
            Self::Goto(chain) => verdict(Verdict::Goto, Some(chain)),
            Self::Accept => verdict(Verdict::Other(libc::NF_ACCEPT as u32), None),
            Self::Drop => verdict(Verdict::Other(libc::NF_DROP as u32), None),
        }
    }
}

/// The crate has no type for this expression. The numbers are `enum nft_dynset_attributes` and `_ops`.
fn dynset(set: &str, operation: u32, time: Option<Duration>) -> Expressions {
    let mut attributes = vec![
        DefaultNla::new(1, format!("{set}\0").into_bytes()),
        DefaultNla::new(3, operation.to_be_bytes().into()),
        DefaultNla::new(4, libc::NFT_REG_1.to_be_bytes().into()),
    ];
    attributes.extend(time.map(|time| DefaultNla::new(6, (time.as_millis() as u64).to_be_bytes().into())));
    Expressions::Other { expression_type: "dynset".into(), attributes }
}

fn verdict(code: Verdict, chain: Option<&String>) -> Expressions {
    let verdict =
        [VerdictAttribute::Code(code)].into_iter().chain(chain.cloned().map(VerdictAttribute::Chain));
    let data = Immediate::Data(DataAttribute::Verdict(verdict.collect()));
    Expressions::Immediate(vec![Immediate::DestinationRegister(Register::Verdict), data])
}

fn chain_name(table: &Table, name: &str) -> Vec<ChainAttribute> {
    vec![ChainAttribute::Table(table.name.clone()), ChainAttribute::Name(name.into())]
}

fn boundary(message: ControlMessage) -> (NetfilterMessage, u16) {
    let header = NetfilterHeader::new(Family::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
    (NetfilterMessage::new(header, message), 0)
}
