//! Lists such as a security group's rules, which Cloud Control reads and writes whole, whoever added their items.

use belay_core::Value;
use serde_json::json;

use super::hazards::Hazard;
use super::patch::PatchInputs;
use super::resource_type::{CloudControlType, at};

const EGRESS: &str = "SecurityGroupEgress";
const GROUP_ID: &str = "SourceSecurityGroupId";
const GROUP_NAME: &str = "SourceSecurityGroupName";
/// What a rule lets in or out.
const PEERS: &[&str] = &[
    "CidrIp",
    "CidrIpv6",
    "DestinationPrefixListId",
    "DestinationSecurityGroupId",
    "SourcePrefixListId",
    GROUP_ID,
    GROUP_NAME,
];

pub struct SharedList<'a> {
    property: &'a str,
    hazard: &'a Hazard,
}

impl CloudControlType {
    pub fn shared_lists(&self) -> impl Iterator<Item = SharedList<'_>> {
        let lists =
            self.hazards.iter().filter(|(_, hazard)| matches!(hazard, Hazard::Shared(_) | Hazard::Rules));
        lists.map(|(pointer, hazard)| SharedList { property: &pointer[0], hazard })
    }

    pub fn shared_list(&self, property: &str) -> Option<SharedList<'_>> {
        self.shared_lists().find(|list| list.property == property)
    }
}

impl SharedList<'_> {
    pub fn items<'v>(&self, properties: &'v Value) -> &'v [Value] {
        properties.get(self.property).and_then(Value::as_list).unwrap_or_default()
    }

    /// The live items that none of `inputs` lists.
    pub fn others<'v>(&self, live: &'v Value, inputs: &[&Value]) -> Vec<&'v Value> {
        let (live, declared) =
            (self.items(live), Vec::from_iter(inputs.iter().flat_map(|it| self.items(it))));
        live.iter().filter(|item| !declared.iter().any(|declared| self.is(declared, item, live))).collect()
    }

    /// The live list, less what earlier inputs had, plus what the new ones have. `None` if that is all that the
    /// new ones say.
    pub fn merged(&self, live: &Value, change: &PatchInputs<'_>) -> Option<Value> {
        let inputs = Vec::from_iter(change.earlier.iter().copied().chain([change.to]));
        let (mut others, own) = (self.others(live, &inputs), self.items(change.to));
        let had_none = change.earlier.iter().any(|earlier| self.items(earlier).is_empty());
        if self.property == EGRESS && had_none && !own.is_empty() {
            // As in CloudFormation, a group's first egress rule takes the place of the one that it came with.
            others.retain(|rule| !is_default_egress(rule));
        }
        let had_some = change.earlier.iter().any(|earlier| !self.items(earlier).is_empty());
        // Any other rollback has a record of what the update displaced.
        let undoes_import = change.undoing && change.marks.is_none();
        if self.property == EGRESS && undoes_import && had_some && own.is_empty() && others.is_empty() {
            return Some(json!([{"IpProtocol": "-1", "CidrIp": "0.0.0.0/0"}]).into());
        }
        (!others.is_empty()).then(|| Value::List(own.iter().chain(others).cloned().collect()))
    }

    /// Whether the update from `old` to `new` may take over or remove an item that someone else has added.
    pub fn may_displace(&self, old: &Value, new: &Value) -> bool {
        self.items(new).iter().any(|item| !self.items(old).contains(item))
    }

    /// The list that a rollback has to bring back, if the update does that.
    pub fn displaced(&self, live: &Value, old: &Value, new: &Value) -> Option<(String, Value)> {
        let (others, spared) = (self.others(live, &[old]), self.others(live, &[old, new]));
        let is_first_egress = self.property == EGRESS && self.items(old).is_empty();
        let is_displaced =
            |item: &&Value| !spared.contains(item) || (is_first_egress && is_default_egress(item));
        let restored = self.items(live).iter().filter(|item| !others.contains(item) || is_displaced(item));
        others
            .iter()
            .any(is_displaced)
            .then(|| (self.property.to_owned(), Value::List(restored.cloned().collect())))
    }

    /// Leaves out of `live` the items that `inputs` do not list.
    pub fn drop_others(&self, live: &mut Value, inputs: &Value) {
        let others: Vec<Value> = self.others(live, &[inputs]).into_iter().cloned().collect();
        if let Value::Map(properties) = live
            && let Some(Value::List(items)) = properties.get_mut(self.property)
        {
            items.retain(|item| !others.contains(item));
        }
    }

    /// Whether `live`, one of `all`, came from `declared`.
    pub fn is(&self, declared: &Value, live: &Value, all: &[Value]) -> bool {
        match self.hazard {
            Hazard::Shared(members) if !members.is_empty() => {
                let member = |item, path: &str| at(item, &Vec::from_iter(path.split('/').map(String::from)));
                // The service fills in a member that was left out, such as a target's port.
                let agrees = |path: &&str| {
                    member(declared, path)
                        .is_none_or(|own| member(live, path).is_some_and(|it| it.same_as(own)))
                };
                members.iter().any(|path| member(declared, path).is_some()) && members.iter().all(agrees)
            }
            Hazard::Rules => is_same_rule(declared, live, all),
            _ => declared.same_as(live),
        }
    }
}

fn is_same_rule(declared: &Value, live: &Value, all: &[Value]) -> bool {
    let has_ports = |rule: &Value| protocol(rule) == protocol(declared) && ports(rule) == ports(declared);
    let has_peer = |peer: &&str| text(declared, peer).is_some_and(|own| Some(own) == text(live, peer));
    // A read gives a group's id for its name, so such a rule is known only if no other could be it.
    let names_a_group = |rule: &&Value| has_ports(rule) && rule.get(GROUP_ID).is_some();
    let is_only_candidate = || {
        declared.get(GROUP_NAME).is_some()
            && live.get(GROUP_NAME).is_none()
            && all.iter().filter(names_a_group).eq([live])
    };
    has_ports(live) && (PEERS.iter().any(has_peer) || is_only_candidate())
}

fn is_default_egress(rule: &Value) -> bool {
    protocol(rule) == "-1" && text(rule, "CidrIp").is_some_and(|range| range == "0.0.0.0/0")
}

/// Whether the inputs of a security group list the rule that a resource of this type is.
pub fn lists_rule(group: &Value, type_name: &str, rule: &Value) -> bool {
    let list = SharedList { property: type_name.trim_start_matches("AWS::EC2::"), hazard: &Hazard::Rules };
    list.items(group).iter().any(|listed| list.is(listed, rule, &[]))
}

pub fn is_open_to_all(rule: &Value) -> bool {
    ["CidrIp", "CidrIpv6"].iter().any(|peer| text(rule, peer).is_some_and(|range| range.ends_with("/0")))
}

/// Such as `tcp 22-22 from 0.0.0.0/0`.
pub fn describe_rule(rule: &Value) -> String {
    let ((from, to), peer) = (ports(rule), PEERS.iter().find_map(|peer| text(rule, peer)));
    format!("{} {from}-{to} from {}", protocol(rule), peer.unwrap_or_default())
}

fn text(rule: &Value, member: &str) -> Option<String> {
    rule.get(member)?.expose_text().map(|text| text.to_lowercase())
}

fn protocol(rule: &Value) -> String {
    let given = text(rule, "IpProtocol").unwrap_or_default();
    let names = [("1", "icmp"), ("6", "tcp"), ("17", "udp"), ("58", "icmpv6"), ("all", "-1")];
    names.iter().find(|(other, _)| *other == given).map_or(given, |(_, name)| (*name).to_owned())
}

/// EC2 drops the ports of a protocol that has none.
fn ports(rule: &Value) -> (String, String) {
    let has_ports = ["icmp", "icmpv6", "tcp", "udp"].contains(&protocol(rule).as_str());
    let port = |member| text(rule, member).filter(|_| has_ports).unwrap_or_else(|| "-1".to_owned());
    (port("FromPort"), port("ToPort"))
}
