<?php

namespace Forecourt;

/**
 * Names lists of posts, in the same way for the query that asks for one and for the change that may alter it.
 *
 * A list has a scope, such as `type page` or `term 4`. It depends on the scope's members, and on each detail by which it
 * filters or sorts, such as `post_title` or `meta _price`. A list that cannot hold drafts has other names than one that
 * can, so saving a draft leaves it alone.
 */
final class PostLists
{
    /** Columns that may change while every link to the post stays the same. */
    public const BODY = ['post_content', 'post_content_filtered', 'post_excerpt', 'post_modified', 'post_modified_gmt'];
    /** Columns that count as a change of members, because nearly every list filters or sorts by them. */
    public const MEMBERSHIP = ['ID', 'post_type', 'post_status', 'post_date', 'post_date_gmt'];
    private const HIDDEN_STATUSES = ['draft', 'auto-draft', 'pending', 'future', 'private', 'trash'];

    /** @param ?string[] $statuses Null stands for any status. */
    public static function arePublic(?array $statuses): bool
    {
        return $statuses !== null && !array_intersect(array_map('strtolower', $statuses), self::HIDDEN_STATUSES);
    }

    /** MySQL compares text without regard to case, so names do too. */
    public static function name(string $prefix, bool $isPublic, string $scope, string $detail = 'members'): string
    {
        return "$prefix " . ($isPublic ? 'public' : 'all') . strtolower(" posts of $scope by $detail");
    }

    /** The name for the links to the next and the previous post, on a post of this date. */
    public static function neighbours(string $prefix, string $type, string $date): string
    {
        return "$prefix neighbours of $type $date";
    }
}
