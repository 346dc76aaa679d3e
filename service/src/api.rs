//! The public routes, and the headers that say how an answer came about.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{AGE, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use stampede_cache::{Error, Served, Source, Store};

use crate::catalog::{Answer, Catalog, Failure, ProductChange, origin_failure};
use crate::metrics::Route;
use crate::origin::Product;
use crate::upkeep;

/// Names the cause of a failure: `pool_timeout`, `lock_timeout`, `overloaded`, `origin` or `cache`.
pub const ERROR_HEADER: HeaderName = HeaderName::from_static("stampede-error");
const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub type Shared = State<Arc<Catalog>>;

pub fn routes(has_products: bool) -> Router<Arc<Catalog>> {
    let routes = Router::new()
        .route("/trending", get(trending))
        .route("/orders/{id}", get(order))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics));
    if has_products { routes.route("/products/{id}", get(product).put(save_product)) } else { routes }
}

async fn trending(State(catalog): Shared) -> Result<Response, Problem> {
    let _timer = catalog.metrics.latency(Route::Trending).start_timer();
    let served = catalog.trending().await?;
    Ok(cached(&catalog, &served, Some(served.value.clone())))
}

async fn product(State(catalog): Shared, Path(id): Path<i32>) -> Result<Response, Problem> {
    let _timer = catalog.metrics.latency(Route::Product).start_timer();
    let served = catalog.product(id).await?;
    Ok(cached(&catalog, &served, served.value.clone()))
}

async fn save_product(
    State(catalog): Shared,
    Path(id): Path<i32>,
    Json(change): Json<ProductChange>,
) -> Result<Response, Problem> {
    let _timer = catalog.metrics.latency(Route::ProductWrite).start_timer();
    // Checked here, because write-behind would acknowledge what Postgres later refuses.
    let price_cents = i32::try_from(change.price_cents).ok();
    let Some(price_cents) = price_cents.filter(|_| id > 0 && !change.name.contains('\0')) else {
        let why = "the id must be above zero, the price below 2^31, and the name free of NUL\n";
        return Ok((StatusCode::UNPROCESSABLE_ENTITY, why).into_response());
    };
    let version = change.version.unwrap_or_else(|| (upkeep::now() * 1e6) as i64);
    catalog.save(Product { id, name: change.name, price_cents, version }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn order(State(catalog): Shared, Path(id): Path<i32>) -> Result<Response, Problem> {
    let _timer = catalog.metrics.latency(Route::Order).start_timer();
    let order = catalog.origin.order(id).await.map_err(origin_failure)?;
    Ok(order.map(Json).ok_or(StatusCode::NOT_FOUND).into_response())
}

async fn metrics(State(catalog): Shared) -> Result<impl IntoResponse, StatusCode> {
    catalog.origin.note_pool();
    let text = catalog.metrics.text().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// `Cache-Status` follows RFC 9211, with two parameters of our own: `age-ms` and `version`.
fn cached<T>(catalog: &Catalog, served: &Served<T>, answer: Option<Arc<Answer>>) -> Response {
    let how = match served.source {
        _ if catalog.cache.strategy().store == Store::Nothing => "fwd=bypass",
        Source::Loaded => "fwd=miss",
        Source::Shared => "fwd=miss; collapsed",
        _ => "hit",
    };
    let (source, age_ms) = (served.source.name(), served.age.as_millis());
    let (status, mut response) = match answer {
        Some(answer) => {
            let status =
                format!("stampede; {how}; detail={source}; age-ms={age_ms}; version={}", answer.version);
            let mut response = Response::new(Body::from(Bytes::from_owner(SharedBody(answer))));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (status, response)
        }
        None => (
            format!("stampede; {how}; detail={source}; age-ms={age_ms}"),
            StatusCode::NOT_FOUND.into_response(),
        ),
    };
    response.headers_mut().insert(AGE, served.age.as_secs().into());
    if let Ok(status) = HeaderValue::try_from(status) {
        response.headers_mut().insert(CACHE_STATUS, status);
    }
    response
}

struct SharedBody(Arc<Answer>);

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        self.0.body.get().as_bytes()
    }
}

pub struct Problem {
    status: StatusCode,
    cause: &'static str,
    message: String,
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let (status, cause) = match &failure {
            Error::Origin(error) if matches!(**error, sqlx::Error::PoolTimedOut) => {
                (StatusCode::SERVICE_UNAVAILABLE, "pool_timeout")
            }
            Error::LockTimeout => (StatusCode::SERVICE_UNAVAILABLE, "lock_timeout"),
            Error::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Error::Origin(_) | Error::SharedLoadFailed | Error::LoadDeadline => {
                (StatusCode::BAD_GATEWAY, "origin")
            }
            _ => (StatusCode::SERVICE_UNAVAILABLE, "cache"),
        };
        Self { status, cause, message: failure.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, cause: "cache", message: error.to_string() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        // A stampede fails thousands of requests a second, and logging each would slow the rest.
        tracing::debug!(cause = self.cause, "{}", self.message);
        (self.status, [(ERROR_HEADER, self.cause)], self.message + "\n").into_response()
    }
}
