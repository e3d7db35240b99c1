//! Which cloud a session's variables choose, and with what key.

mod chains;
mod credentials;
mod crypto;
mod host;

use clauded_proto::Env;

pub(crate) use self::credentials::{Credential, Credentials};
pub(crate) use self::crypto::sha256_hex;
pub(crate) use self::host::read_file;
pub use self::host::{CommandOutput, RunCommand};
use crate::api::vertex_url;
use crate::{Api, BaseUrl, Endpoint, EndpointError, Key};

const AWS_SECRETS: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
];
const AZURE_SECRETS: &[&str] = &[
    "AZURE_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "AZURE_MSI_SECRET",
    "IDENTITY_HEADER",
    "MSI_SECRET",
];

#[derive(Clone, Copy, PartialEq)]
enum Cloud {
    Bedrock,
    Mantle,
    Vertex,
    Foundry,
}

impl Endpoint {
    /// `None` if the variables choose no cloud. Nothing is contacted.
    pub fn of_cloud(env: &Env) -> Result<Option<Self>, EndpointError> {
        let Some(cloud) = Cloud::chosen(env)? else { return Ok(None) };
        let named_url = variable(env, cloud.url_variable());
        let (api, usual_url) = cloud.place(env, named_url.is_some())?;
        let base_url = BaseUrl::for_api(named_url.unwrap_or(&usual_url), &api)
            .map_err(|error| EndpointError::Setup(format!("{}: {error}", cloud.url_variable())))?;

        let key = Key::of_cloud(&api, env)?;
        let has_token = key.api_key.is_some() || key.bearer.is_some();
        if is_on(env, &format!("CLAUDE_CODE_SKIP_{}_AUTH", cloud.word())) {
            // A gateway adds the cloud's credentials. Its own token must not be another host's.
            let is_gateways = variable(env, "ANTHROPIC_BASE_URL")
                .map_or(named_url.is_some(), |url| {
                    BaseUrl::parse(url).is_ok_and(|url| url.host() == base_url.host())
                });
            let token = variable(env, "ANTHROPIC_AUTH_TOKEN").filter(|_| is_gateways);
            let key = if has_token { key } else { Key::new(None, token.map(str::to_owned))? };
            return Ok(Some(Self { base_url, api, key, chain: None }));
        }
        let steers = |name: &str| {
            let mut prefixes = cloud.chain_prefixes().iter();
            name == "HOME" || prefixes.any(|prefix| name.starts_with(prefix))
        };
        let chain = env.iter().filter(|(name, _)| steers(name));
        let chain = chain.map(|(name, value)| (name.clone(), value.trim().to_owned()));
        Ok(Some(Self { base_url, api, key, chain: (!has_token).then(|| chain.collect()) }))
    }
}

impl Key {
    /// The secrets among the variables that are for this cloud.
    pub fn of_cloud(api: &Api, env: &Env) -> Result<Self, EndpointError> {
        let value = |name| variable(env, name).map(str::to_owned);
        let (key, secrets) = match api {
            Api::Bedrock { .. } | Api::Mantle { .. } => {
                (Self::new(None, value("AWS_BEARER_TOKEN_BEDROCK"))?, AWS_SECRETS)
            }
            Api::Foundry => match value("ANTHROPIC_FOUNDRY_AUTH_TOKEN") {
                Some(token) => (Self::new(None, Some(token))?, AZURE_SECRETS),
                None => (Self::new(value("ANTHROPIC_FOUNDRY_API_KEY"), None)?, AZURE_SECRETS),
            },
            Api::Vertex { .. } | Api::Messages | Api::Chat | Api::Responses => {
                return Ok(Self::default());
            }
        };
        if !key.is_empty() {
            return Ok(key);
        }
        let variables = secrets.iter().filter_map(|name| Some(((*name).to_owned(), value(name)?)));
        Ok(Self { variables: variables.collect(), ..key })
    }
}

impl Cloud {
    fn chosen(env: &Env) -> Result<Option<Self>, EndpointError> {
        let switch = |cloud: &Self| format!("CLAUDE_CODE_USE_{}", cloud.word());
        let all = [Self::Bedrock, Self::Mantle, Self::Vertex, Self::Foundry].into_iter();
        match all.filter(|cloud| is_on(env, &switch(cloud))).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [cloud] | [cloud @ Self::Bedrock, Self::Mantle] => Ok(Some(cloud)),
            ref several => {
                let names: Vec<_> = several.iter().map(switch).collect();
                let names = names.join(" and ");
                Err(EndpointError::Setup(format!("{names} are set; unset all but one")))
            }
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Bedrock => "BEDROCK",
            Self::Mantle => "MANTLE",
            Self::Vertex => "VERTEX",
            Self::Foundry => "FOUNDRY",
        }
    }

    fn url_variable(self) -> &'static str {
        match self {
            Self::Bedrock => "ANTHROPIC_BEDROCK_BASE_URL",
            Self::Mantle => "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            Self::Vertex => "ANTHROPIC_VERTEX_BASE_URL",
            Self::Foundry => "ANTHROPIC_FOUNDRY_BASE_URL",
        }
    }

    /// Of the variables that decide whose credentials its chain finds.
    fn chain_prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Bedrock | Self::Mantle => &["AWS_"],
            Self::Vertex => &["GOOGLE_", "GCE_", "CLOUDSDK_CONFIG", "XDG_CONFIG_HOME"],
            Self::Foundry => &["AZURE_", "IDENTITY_", "MSI_"],
        }
    }

    /// The API, and its address if none is named.
    fn place(self, env: &Env, has_url: bool) -> Result<(Api, String), EndpointError> {
        let missing = |what: &str| EndpointError::Setup(what.to_owned());
        match self {
            Self::Bedrock | Self::Mantle => {
                let named = variable(env, "AWS_REGION").or(variable(env, "AWS_DEFAULT_REGION"));
                let region = named.map(str::to_owned).or_else(|| chains::profiles_region(env));
                let region = region.or(has_url.then(|| "us-east-1".into())).ok_or_else(|| {
                    missing("Bedrock needs a region: set AWS_REGION, such as us-east-1")
                })?;
                let is_region = region.split('-').count() >= 3
                    && region.rsplit('-').next().is_some_and(|last| last.parse::<u8>().is_ok());
                checked_label("AWS_REGION", &region, is_region, "a region such as us-east-1")?;
                if self == Self::Mantle {
                    let url = format!("https://bedrock-mantle.{region}.api.aws/anthropic");
                    return Ok((Api::Mantle { region }, url));
                }
                let url = format!("https://bedrock-runtime.{region}.amazonaws.com");
                let mut places = ["us-gov", "us", "eu"].into_iter();
                let near = places.find(|place| region.starts_with(&format!("{place}-")));
                let geography = variable(env, "ANTHROPIC_BEDROCK_REGION_PREFIX").or(near);
                Ok((Api::Bedrock { geography: geography.unwrap_or("global").into(), region }, url))
            }
            Self::Vertex => {
                let names =
                    ["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"];
                let project = names.into_iter().find_map(|name| variable(env, name));
                let project = project.ok_or_else(|| {
                    missing("Vertex needs a project: set ANTHROPIC_VERTEX_PROJECT_ID")
                })?;
                let region_in = |name: &str| {
                    let region = variable(env, name).unwrap_or("global");
                    let is_region = matches!(region, "global" | "us" | "eu")
                        || (region.contains('-') && region.ends_with(|c: char| c.is_ascii_digit()));
                    checked_label(name, region, is_region, "global, or a region such as us-east5")?;
                    Ok::<_, EndpointError>(region.to_owned())
                };
                let model_regions = env.keys().filter_map(|name| {
                    let model = name.strip_prefix("VERTEX_REGION_CLAUDE_")?;
                    variable(env, name)?;
                    Some(region_in(name).map(|region| (model.to_owned(), region)))
                });
                let model_regions = model_regions.collect::<Result<_, _>>()?;
                let region = region_in("CLOUD_ML_REGION")?;
                let url = vertex_url(&region);
                Ok((Api::Vertex { project: project.into(), region, model_regions }, url))
            }
            Self::Foundry if has_url => Ok((Api::Foundry, String::new())),
            Self::Foundry => {
                let name = "ANTHROPIC_FOUNDRY_RESOURCE";
                let resource = variable(env, name).ok_or_else(|| {
                    missing(
                        "Foundry needs ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL",
                    )
                })?;
                let resource = resource.to_ascii_lowercase();
                checked_label(name, &resource, true, "the resource's name alone")?;
                Ok((Api::Foundry, format!("https://{resource}.services.ai.azure.com/anthropic")))
            }
        }
    }
}

/// It becomes part of a host's name, and so must not be able to name another host.
fn checked_label(name: &str, value: &str, fits: bool, wanted: &str) -> Result<(), EndpointError> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if fits && value.chars().all(is_plain) {
        return Ok(());
    }
    let shown = clauded_proto::one_line(value, 60);
    Err(EndpointError::Setup(format!("{name} is `{shown}`, but must be {wanted}")))
}

pub(crate) fn variable<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

fn is_on(env: &Env, name: &str) -> bool {
    variable(env, name)
        .is_some_and(|value| matches!(&*value.to_ascii_lowercase(), "1" | "true" | "yes" | "on"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &str) -> String {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let env = pairs.map(|(name, value)| (name.replace('*', "CLAUDE_CODE_USE_"), value.into()));
        match Endpoint::of_cloud(&env.collect()) {
            Ok(endpoint) => endpoint.map_or("none".into(), |it| it.base_url.as_str().to_owned()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_variables_choose_the_address_or_say_what_is_wrong() {
        for (variables, expected) in [
            ("*BEDROCK=0 AWS_REGION=us-east-1", "none"),
            (
                "*BEDROCK=1 AWS_REGION=eu-west-3\r",
                "https://bedrock-runtime.eu-west-3.amazonaws.com",
            ),
            ("*MANTLE=true AWS_DEFAULT_REGION=us-east-1", "mantle.us-east-1.api.aws/anthropic"),
            ("*VERTEX=1 GOOGLE_CLOUD_PROJECT=p", "https://aiplatform.googleapis.com/v1"),
            ("*FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=Team", "team.services.ai.azure.com/anthropic"),
            ("*BEDROCK=1", "set AWS_REGION"),
            ("*BEDROCK=1 AWS_REGION=x.example.invalid/us-east-1", "must be a region"),
            ("*VERTEX=1", "set ANTHROPIC_VERTEX_PROJECT_ID"),
            ("*VERTEX=1 GCLOUD_PROJECT=p CLOUD_ML_REGION=Europe", "CLOUD_ML_REGION is `Europe`"),
            ("*FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=https://a", "the resource's name alone"),
            ("*VERTEX=1 *FOUNDRY=1", "unset all but one"),
        ] {
            assert!(chosen(variables).contains(expected), "{variables}: {}", chosen(variables));
        }
    }
}
