//! Random edits to a design. They draw from few logical ids and names, so that removed ones come back
//! and references turn around.

use fastrand::Rng;

use crate::accounts::REGIONS;
use crate::design::{Child, Condition, Design, Kind, Link, Resource, SetResource, Text};

/// The number of the name that someone else holds in the outermost stack.
pub const TAKEN_NAME: u8 = 9;

/// What the edits may add.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// How many levels of nested stacks.
    pub depth: u8,
    pub has_set: bool,
    pub exports: bool,
    pub is_child: bool,
}

impl Shape {
    pub const FLAT: Shape = Shape { depth: 0, has_set: false, exports: false, is_child: false };

    pub fn nested(depth: u8) -> Shape {
        Shape { depth, ..Shape::FLAT }
    }

    fn of_child(self) -> Shape {
        Shape { depth: self.depth - 1, is_child: true, ..Shape::FLAT }
    }
}

pub fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

impl Design {
    pub fn edited(&self, rng: &mut Rng, shape: Shape, edits: usize) -> Design {
        let mut design = self.clone();
        let mut done = 0;
        while done < edits || design.resources.values().all(|resource| resource.condition.is_some()) {
            match rng.u8(..10) {
                0..3 if shape.depth > 0 => design.edit_child(rng, shape),
                3..6 if shape.has_set => design.edit_set(rng),
                _ => design.edit_resource(rng, shape),
            }
            done += 1;
        }
        if (shape.is_child || shape.exports) && (design.output.is_none() || one_in(rng, 8)) {
            design.output = rng.choice(design.links_for("", shape));
        }
        design
    }

    /// With one more resource in every stack. It is retained, so the next deployment leaves an orphan in each.
    pub fn with_future_orphans(&self) -> Design {
        let mut design = self.clone();
        design.resources.insert("R9".into(), Resource { retain: true, ..Resource::new(Kind::Anonymous) });
        design.children.values_mut().for_each(|child| child.design = child.design.with_future_orphans());
        design
    }

    fn edit_resource(&mut self, rng: &mut Rng, shape: Shape) {
        let id = format!("R{}", rng.u8(..if shape.is_child || shape.depth > 0 { 4 } else { 7 }));
        let links = self.links_for(&id, shape);
        let some_links = |rng: &mut Rng| links.iter().filter(|_| one_in(rng, 3)).cloned().collect::<Vec<_>>();
        let free_name = Some(if one_in(rng, 16) { TAKEN_NAME } else { rng.u8(..4) })
            .filter(|&name| self.resources.values().all(|resource| resource.name != Some(name)));
        let text = random_text(rng, &links, shape);
        let Some(resource) = self.resources.get_mut(&id) else {
            let kind = if one_in(rng, 3) { Kind::Named } else { Kind::ALL[rng.usize(..Kind::ALL.len())] };
            let retain = one_in(rng, 3);
            let resource = Resource {
                name: free_name.filter(|_| kind == Kind::Named && !one_in(rng, 4)),
                text,
                uses: some_links(rng),
                parent: some_links(rng).pop().filter(|_| kind != Kind::Scripted),
                condition: random_condition(rng, shape),
                retain,
                retain_replaced: retain && rng.bool(),
                ..Resource::new(kind)
            };
            self.resources.insert(id, resource);
            return;
        };
        match (rng.u8(..10), &mut resource.text) {
            (0 | 1, Text::Plain(number) | Text::Secret(number)) => *number = *number % 2 + 1,
            (0..3, _) => resource.text = text,
            (3..6, _) => resource.size += 1,
            (6, _) => resource.uses = some_links(rng),
            (7, _) if resource.kind == Kind::Named => resource.name = free_name,
            _ => self.remove(&id),
        }
    }

    fn edit_child(&mut self, rng: &mut Rng, shape: Shape) {
        let id = format!("C{}", rng.u8(..if shape.is_child { 1 } else { 2 }));
        let links = self.links_for(&id, shape);
        let text = match rng.choice(&links) {
            Some(Link::Resource(other)) => Text::Attribute(other.clone()),
            Some(Link::Input) => Text::Passed,
            _ => Text::Plain(rng.u32(1..=2)),
        };
        let Some(child) = self.children.get_mut(&id) else {
            let child = Child {
                design: Design::default().edited(rng, shape.of_child(), 3),
                input: rng.choice(links),
                text,
                condition: random_condition(rng, shape).filter(|_| rng.bool()),
                retain: one_in(rng, 4),
            };
            self.children.insert(id, child);
            return;
        };
        match rng.u8(..8) {
            0 => self.remove(&id),
            1 => child.input = rng.choice(links),
            2 => child.text = text,
            _ => child.design = child.design.edited(rng, shape.of_child(), 3),
        }
    }

    /// The instances follow CloudFormation's rules for names and retention, so their template uses neither.
    fn edit_set(&mut self, rng: &mut Rng) {
        let Some(set) = &mut self.set else {
            let mut design = Design::of_one("R0", Resource::new(Kind::Named));
            let user = Resource { uses: vec![Link::Resource("R0".into())], ..Resource::new(Kind::Tokened) };
            design.resources.insert("R1".into(), user);
            self.set = Some(Box::new(SetResource { design, regions: REGIONS.into() }));
            return;
        };
        let resource = set.design.resources.values_mut().nth(rng.usize(..2)).expect("it has two");
        match rng.u8(..8) {
            0 => self.set = None,
            1 | 2 => resource.size += 1,
            3 | 4 => resource.text = Text::Plain(rng.u32(..9)),
            _ => set.regions = REGIONS[[0..1, 1..2, 0..2][rng.usize(..3)].clone()].into(),
        }
    }

    /// What `id` may refer to: whatever always exists and makes no cycle.
    fn links_for(&self, id: &str, shape: Shape) -> Vec<Link> {
        let resources = self.resources.iter().filter(|(_, resource)| resource.condition.is_none());
        let children = self.children.iter().filter(|(_, child)| child.condition.is_none());
        (resources.map(|(other, _)| Link::Resource(other.clone())))
            .chain(children.map(|(other, _)| Link::Output(other.clone())))
            .filter(|link| target(link).is_some_and(|other| !self.reaches(other, id)))
            .chain(shape.is_child.then_some(Link::Input))
            .collect()
    }

    fn reaches(&self, from: &str, to: &str) -> bool {
        let (links, text): (Vec<_>, _) = match self.resources.get(from) {
            Some(resource) => (resource.uses.iter().chain(&resource.parent).collect(), &resource.text),
            None => (self.children[from].input.iter().collect(), &self.children[from].text),
        };
        let read = if let Text::Attribute(other) = text { Some(other.as_str()) } else { None };
        from == to || links.into_iter().filter_map(target).chain(read).any(|next| self.reaches(next, to))
    }

    pub fn remove(&mut self, id: &str) {
        self.resources.remove(id);
        self.children.remove(id);
        let is_dead = |link: &mut Link| target(link) == Some(id);
        let mend = |text: &mut Text| {
            if *text == Text::Attribute(id.to_owned()) {
                *text = Text::Plain(1);
            }
        };
        for resource in self.resources.values_mut() {
            resource.uses.retain_mut(|link| !is_dead(link));
            resource.parent.take_if(is_dead);
            mend(&mut resource.text);
        }
        for child in self.children.values_mut() {
            child.input.take_if(is_dead);
            mend(&mut child.text);
        }
        self.output.take_if(is_dead);
    }
}

fn target(link: &Link) -> Option<&str> {
    match link {
        Link::Resource(id) | Link::Output(id) => Some(id),
        Link::Input | Link::Import => None,
    }
}

fn random_text(rng: &mut Rng, links: &[Link], shape: Shape) -> Text {
    match (rng.u8(..12), rng.choice(links)) {
        (0 | 1, _) => Text::Secret(1),
        (2, _) => Text::Parameter,
        (3, _) => Text::Dynamic,
        (4, _) => Text::Included,
        (5 | 6, Some(Link::Resource(other))) => Text::Attribute(other.clone()),
        (7, _) if shape.is_child => Text::Passed,
        _ => Text::Plain(1),
    }
}

fn random_condition(rng: &mut Rng, shape: Shape) -> Option<Condition> {
    match rng.u8(..8) {
        0 => Some(Condition::Switch),
        1 | 2 if shape.is_child => Some(Condition::Passed),
        _ => None,
    }
}
