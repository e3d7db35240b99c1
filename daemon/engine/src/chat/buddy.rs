//! The companion of `/buddy`. All but its name follows from the daemon's identity.

use std::sync::Arc;

use clauded_proto::{Buddy, BuddyParams, Purpose, SessionId};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::side_call::Question;
use crate::{Engine, EngineError};

const SPECIES: [(&str, &str); 18] = [
    ("badger", "(=o.o=)"),
    ("bat", "^v(o.o)v^"),
    ("bee", "-(|||)o"),
    ("crab", "V(o..o)V"),
    ("fox", "/\\o.o/\\"),
    ("frog", "@(o_o)@"),
    ("hedgehog", "{{{{o.>"),
    ("heron", "~(  )-o>"),
    ("koala", "@(o0o)@"),
    ("mole", "(-.-)m"),
    ("moth", "}(oo){"),
    ("mouse", "~(__o.>"),
    ("newt", "~~==(oo)"),
    ("otter", "c(o.o)s"),
    ("pike", "><(((o>"),
    ("seal", "<(o w o)>"),
    ("spider", "/\\(oo)/\\"),
    ("wren", "(o)>"),
];
/// Each with the roll of 256 from which it begins.
const RARITIES: [(u8, &str); 5] =
    [(0, "common"), (150, "uncommon"), (215, "rare"), (243, "epic"), (253, "legendary")];
const TRAITS: [&str; 5] = ["cheer", "curiosity", "grit", "mischief", "calm"];
const NAME_CHARS: usize = 16;

impl Engine {
    pub(super) async fn known_buddy(&self) -> Result<Option<Buddy>, EngineError> {
        Ok(self.store.buddy().await?.map(|(name, muted)| Buddy { name, muted, ..self.egg() }))
    }

    pub async fn hatch_buddy(self: &Arc<Self>, params: BuddyParams) -> Result<Buddy, EngineError> {
        let name = match self.known_buddy().await? {
            Some(buddy) => buddy.name,
            None => self.name_buddy(&params.session_id).await?,
        };
        self.store.save_buddy(&name, params.muted).await?;
        Ok(Buddy { name, muted: params.muted, ..self.egg() })
    }

    fn egg(&self) -> Buddy {
        let rolls = Sha256::digest(&self.store.identity().instance);
        let (species, face) = SPECIES[usize::from(rolls[0]) % SPECIES.len()];
        let rarity = RARITIES.iter().rfind(|(from, _)| rolls[1] >= *from).map_or("", |it| it.1);
        let traits =
            TRAITS.iter().zip(&rolls[2..]).map(|(name, roll)| ((*name).into(), roll % 100 + 1));
        Buddy {
            name: String::new(),
            species: species.into(),
            face: face.into(),
            rarity: rarity.into(),
            traits: traits.collect(),
            muted: false,
        }
    }

    async fn name_buddy(self: &Arc<Self>, session: &SessionId) -> Result<String, EngineError> {
        let Buddy { species, rarity, traits, .. } = self.egg();
        let question = Question {
            purpose: Purpose::Buddy,
            is_quick: true,
            max_tokens: 1000,
            system: "You name a programmer's pet. Answer with the name alone, in one word.",
            text: format!("A {rarity} {species}. Its traits, out of 100: {traits:?}"),
        };
        let never = CancellationToken::new();
        let (answer, costs) =
            self.on_side_line(session, &never, |line| Box::pin(line.ask(question))).await;
        self.with_actor(session, |actor| {
            actor.count_costs(costs);
            Ok(())
        })
        .await?;
        let answer =
            answer.map_err(|cause| EngineError::invalid(format!("it did not hatch: {cause}")))?;
        let word = answer.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
        Ok(word.unwrap_or(&species).chars().take(NAME_CHARS).collect())
    }
}
