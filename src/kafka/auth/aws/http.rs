//! Sends the AWS SDK's requests with our HTTP client, which saves building a second one.

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use reqwest::{Client, RequestBuilder};

use crate::kafka::auth::token::fetch;

pub fn client(http: Client) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(Connector(http));
    http_client_fn(move |_, _| connector.clone())
}

#[derive(Debug)]
struct Connector(Client);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let http = self.0.clone();
        HttpConnectorFuture::new(async move {
            let unfit = |error| ConnectorError::other(error, None);
            let request = request.try_into_http1x().map_err(|error| unfit(error.into()))?;
            let server = format!("AWS at {}", request.uri().host().unwrap_or_default());
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec()).try_into();
            let request = RequestBuilder::from_parts(http, request.map_err(|error| unfit(Box::new(error)))?);
            let (head, body) = fetch(request, &server).await.map_err(|error| ConnectorError::io(error.into()))?;
            // An outage is no refusal.
            if head.status().is_server_error() {
                return Err(ConnectorError::io(format!("{server} answered {}", head.status()).into()));
            }
            let mut response = HttpResponse::new(head.status().into(), body.into());
            *response.headers_mut() = head.headers().clone().try_into().map_err(|error| unfit(Box::new(error)))?;
            Ok(response)
        })
    }
}
