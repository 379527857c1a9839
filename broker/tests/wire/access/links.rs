//! The layout of Ringlog's own requests about mirroring, which the library keeps to itself. The
//! lists that are given as numbers here stay empty in these tests.

use ringlog_protocol::{ApiKey, ErrorCode, Request, Response, message, wire_structs};
use uuid::Uuid;

macro_rules! apis {
    ($($key:ident: $request:ty => $response:ty;)+) => {$(
        message!($request, versions 0..=0, flexible 0..);
        message!($response, versions 0..=0, flexible 0..);

        impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = $response;
        }

        impl Response for $response {
            const KEY: ApiKey = ApiKey::$key;
        }
    )+};
}

apis! {
    ADD_LINK: AddLinkRequest => AddLinkResponse;
    ALTER_LINK: AlterLinkRequest => AlterLinkResponse;
    DESCRIBE_LINKS: DescribeLinksRequest => DescribeLinksResponse;
    INSPECT_LINKS: InspectLinksRequest => InspectLinksResponse;
    MIRROR_OFFSETS: MirrorOffsetsRequest => MirrorOffsetsResponse;
}

wire_structs! {
    pub struct AddLinkRequest {
        link: Link,
    }

    pub struct Link {
        id: Uuid,
        name: String,
        source: String,
        source_cluster_id: String,
        source_settings: Vec<i8>,
        topics: String,
        groups: Option<String>,
        prefix: String,
        mode: i8,
        state: i8,
        throttle_bytes_per_second: i64,
        promotion: Promotion,
    }

    pub struct Promotion {
        is_forced: bool,
        patience_ms: i64,
        was_paused: bool,
        version: i64,
    }

    pub struct AddLinkResponse {
        ruling: Ruling,
        topics: Vec<String>,
    }

    pub struct Ruling {
        error_code: ErrorCode,
        error_message: Option<String>,
        problems: Vec<i8>,
    }

    pub struct AlterLinkRequest {
        change: Change,
    }

    pub struct Change {
        name: String,
        state: Option<i8>,
        promotion: Promotion,
        throttle_bytes_per_second: Option<i64>,
        source: Option<String>,
        source_settings: Option<Vec<i8>>,
    }

    pub struct AlterLinkResponse {
        ruling: Ruling,
    }

    pub struct DescribeLinksRequest {
        name: Option<String>,
    }

    pub struct DescribeLinksResponse {
        error_code: ErrorCode,
        links: Vec<i8>,
    }

    pub struct InspectLinksRequest {
        link_ids: Vec<Uuid>,
        asks_planners: bool,
    }

    pub struct InspectLinksResponse {
        error_code: ErrorCode,
        copies: Vec<i8>,
        outlooks: Vec<i8>,
    }

    pub struct MirrorOffsetsRequest {
        link_id: Uuid,
        planner_id: i32 = 1,
        groups: Vec<GroupOffsets>,
    }

    pub struct GroupOffsets {
        group_id: String,
        offsets: Vec<i8>,
    }

    pub struct MirrorOffsetsResponse {
        error_codes: Vec<ErrorCode>,
    }
}
